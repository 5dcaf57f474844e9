"""Writes a batch of actions as Unity reads them."""

import numpy as np

from sandlot.bridges.unity.messages import ActionList
from sandlot.core.environment import Actions
from sandlot.core.specs import BehaviorSpec


class ActionEncoder:
    """Each agent's actions take the same number of bytes, so a list of them is an array of records.

    Packages before protocol 1.3 read only the field that joins both kinds as floats, so that is filled too.
    """

    def __init__(self, spec: BehaviorSpec) -> None:
        self._continuous, branches = spec.continuous_size, len(spec.branches)
        largest = max(1, max(spec.branches, default=0) - 1)
        # A whole number takes a byte for each 7 bits, and may be padded with zeros.
        self._shifts = np.arange(0, largest.bit_length(), 7)
        self._more = np.where(self._shifts < self._shifts[-1], 0x80, 0)
        joined, continuous = np.ones(self._continuous + branches, "<f4"), -np.ones(self._continuous, "<f4")
        action = {
            "joined": joined.tolist(),
            "continuous": continuous.tolist(),
            "discrete": [largest] * branches,
        }
        sample = ActionList(actions=[action]).SerializeToString()
        fields = {
            "joined": (("<f4", joined.shape), sample.index(joined.tobytes())),
            "continuous": (("<f4", continuous.shape), sample.index(continuous.tobytes())),
            "discrete": (("u1", (branches, len(self._shifts))), len(sample) - branches * len(self._shifts)),
        }
        self._sample, self._record = bytearray(sample), np.dtype(fields)  # type: ignore[call-overload]

    def encode(self, actions: Actions, rows: slice | np.ndarray) -> bytes:
        """Return a serialised `ActionList`. Unity does not clip, so this does."""
        continuous, discrete = actions.continuous[rows], actions.discrete[rows]
        data = self._sample * len(continuous)
        records = np.frombuffer(data, self._record)
        if self._continuous:
            clipped = np.minimum(np.maximum(continuous, -1), 1)  # on a few rows, far quicker than `clip`
            records["continuous"] = records["joined"][:, : self._continuous] = clipped
        if discrete.size:
            records["joined"][:, self._continuous :] = discrete
            records["discrete"] = (discrete[..., None] >> self._shifts) & 0x7F | self._more
        return bytes(data)
