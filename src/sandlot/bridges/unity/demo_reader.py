"""Reads a `.demo` file, of any age, as a `Demo`."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from sandlot.bridges.unity.decoder import Decoder
from sandlot.bridges.unity.demo_file import DemoFile
from sandlot.bridges.unity.demo_images import in_order
from sandlot.bridges.unity.demo_pairing import Stored, answers, episode_numbers
from sandlot.bridges.unity.errors import ProtocolError
from sandlot.bridges.unity.serving.sensors import sensors_of
from sandlot.bridges.unity.specs import split_name
from sandlot.core.demo_file import DemoError
from sandlot.core.demos import Demo
from sandlot.core.environment import Actions
from sandlot.core.errors import SpaceError
from sandlot.core.specs import BehaviorSpec

log = logging.getLogger("sandlot")

MOST_DECODED_BYTES = 2**32
_BATCH_BYTES = 2**22
_NUMBERS = {"id": int, "reward": float, "group_reward": float, "done": bool, "interrupted": bool}


class UnityDemo(Demo):
    def check_fit(self, spec: BehaviorSpec) -> None:
        """Unity knows sensors by their places and shapes, and stores no decision period."""
        recorded, given = (
            f"observations of shapes {[sensor.form[0] for sensor in sensors_of(each)]}, "
            f"{each.continuous_size} continuous actions and branches {each.branches}"
            for each in (self.spec, spec)
        )
        if recorded != given:
            raise SpaceError(
                f"{self.path} is for {recorded}, but the agent has {given}. Undo the change, or record again."
            )


def read_unity_demo(path: Path, flat_images: bool | None) -> Demo:
    file = DemoFile(path)
    try:
        name = split_name(file.brain.name or path.stem)[0]
        decoder = Decoder(file.brain, file.record(0).info)
        columns = _decode(file, decoder)
    except ProtocolError as error:
        raise DemoError(f"{path} cannot be read. {error}") from None
    for sensor, leaf in decoder.spec.observations.items():
        if getattr(leaf, "grid", None) == "chw":
            columns[sensor] = in_order(file, sensor, columns[sensor], flat_images)

    episodes = episode_numbers(columns["id"], columns["done"])
    if (np.diff(episodes) < 0).any():
        order = np.argsort(episodes, kind="stable")
        episodes, columns = episodes[order], {key: values[order] for key, values in columns.items()}
    first, done, spec = np.diff(episodes, prepend=-1) > 0, columns["done"], decoder.spec
    actions, decided = _checked(
        path, spec, *answers(file, Stored(columns["id"], columns["action"], columns["present"], done, first))
    )
    starts = np.flatnonzero(first).tolist()
    return UnityDemo(
        path,
        name,
        spec,
        observations=[columns[sensor] for sensor in spec.observations],
        actions=actions,
        decided=decided,
        masks=columns["mask"],
        rewards=columns["reward"],
        group_rewards=columns["group_reward"],
        elapsed=1.0 - first,
        terminated=done & ~columns["interrupted"],
        truncated=done & columns["interrupted"],
        abandoned=np.zeros_like(done),
        episodes=list(map(slice, starts, [*starts[1:], len(done)])),
    )


def _decode(file: DemoFile, decoder: Decoder) -> dict[str, np.ndarray]:
    """Return a column for each part of a record, in the file's order."""
    spec, count = decoder.spec, len(file)
    width = spec.continuous_size + len(spec.branches)
    row_bytes = decoder.row_bytes + 8 * width
    if count * row_bytes > MOST_DECODED_BYTES:
        raise DemoError(
            f"{file.path} would take {count * row_bytes:,} bytes once decoded, and the limit is "
            f"{MOST_DECODED_BYTES:,}."
        )
    columns = {name: np.zeros((count, *leaf.shape), leaf.dtype) for name, leaf in spec.observations.items()}
    columns |= {name: np.zeros(count, kind) for name, kind in (_NUMBERS | {"present": bool}).items()}
    columns |= {"mask": np.zeros((count, sum(spec.branches)), bool), "action": np.zeros((count, width))}
    batch = max(1, min(_BATCH_BYTES // max(row_bytes, file.longest), 1024))
    for start in range(0, count, batch):
        rows = slice(start, min(start + batch, count))
        records = [file.record(number) for number in range(rows.start, rows.stop)]
        with np.errstate(invalid="ignore"):  # of a signalling NaN, which is refused below
            infos = decoder.decode_each([record.info for record in records])
            for number, record in enumerate(records, start):
                if values := _action_values(file.path, number, record.action, spec):
                    columns["action"][number], columns["present"][number] = values, True
        for name, part in (infos.obs | {name: getattr(infos, name) for name in _NUMBERS}).items():
            columns[name][rows] = part
        columns["mask"][rows] = True if infos.mask is None else infos.mask
        for name, column in columns.items():
            if column.dtype.kind == "f" and not (finite := np.isfinite(column[rows])).all():
                number = start + np.argwhere(~finite)[0, 0]
                raise DemoError(f"{file.path} has NaN or infinity in {name} of record {number}.")
    return columns


def _action_values(path: Path, number: int, action: Any, spec: BehaviorSpec) -> list[float]:
    """Older files hold either kind of action in one field of floats."""
    sizes, expected = (
        (len(action.continuous), len(action.discrete)),
        (spec.continuous_size, len(spec.branches)),
    )
    if sizes == expected:
        return [*action.continuous, *action.discrete]
    if not any(sizes) and len(action.joined) in (0, sum(expected)):
        return list(action.joined)
    raise DemoError(
        f"The action in record {number} of {path} does not fit the {expected[0]} continuous actions and "
        f"{expected[1]} branches that the file declares."
    )


def _checked(
    path: Path, spec: BehaviorSpec, values: np.ndarray, decided: np.ndarray
) -> tuple[Actions, np.ndarray]:
    """Unity records whatever a heuristic chose, even a choice that does not exist."""
    continuous, choices = np.hsplit(np.where(decided[:, None], values, 0.0), [spec.continuous_size])
    if (choices != np.trunc(choices)).any():
        raise DemoError(f"{path} has a discrete action that is not a whole number.")
    if (outside := ((choices < 0) | (choices >= spec.branches)).any(axis=1)).any():
        log.warning(
            f"Leaving out {outside.sum():,} actions of {path} that lie outside its branches {spec.branches}."
        )
        continuous[outside] = choices[outside] = 0
    return Actions(continuous.copy(), choices.astype(np.int64)), decided & ~outside
