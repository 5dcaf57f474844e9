"""Unity players behind the `Environment` contract, with the agents of all of them in one batch."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, TypeVar

import numpy as np

from sandlot.bridges.unity import side_channels
from sandlot.bridges.unity.listener import Listener
from sandlot.bridges.unity.player import Launch, Player
from sandlot.bridges.unity.scene import News, Scene, Shared
from sandlot.bridges.unity.settings import UnitySettings
from sandlot.core.environment import Actions, Reports, Step
from sandlot.core.statistics import Summary

PATIENCE_SECONDS = 0.5  # then a step returns without those that are late, and the caller can see to Ctrl-C
SECONDS_BETWEEN_CHECKS = 0.1
SECONDS_TO_QUIT = 3.0

log = logging.getLogger("sandlot")
Batch = TypeVar("Batch", bound=Reports)


class UnityPlayers:
    """Players run side by side, and a step waits for all. One that is late or restarting joins a later step.

    `statistic_modes` has the mode that Unity gave each statistic, and `properties` its float properties.
    """

    compiled = False

    def __init__(
        self,
        executable: Path | None,
        ports: Sequence[int],
        settings: UnitySettings,
        parameters: Mapping[str, Any],
        seed: int,
        logs: Path | None,
    ) -> None:
        self.copies = len(ports)
        self._shared = shared = Shared(self.copies, settings.flat_images)
        self.behaviors, self.statistic_modes = shared.behaviors, shared.statistic_modes
        self.properties = shared.properties
        self._settings, self._parameters = settings, dict(parameters)
        self._own_properties: dict[str, bytes] = {}
        self._inbox: SimpleQueue[tuple[Listener, bytes | None]] = SimpleQueue()
        self._checked_at = monotonic()
        # No seed is used twice, or a restarted player would replay its episodes, and perhaps its crash.
        self._seeds = (each % 2**31 for each in itertools.count(seed))
        launch = Launch(
            executable,
            settings,
            logs,
            lambda *call: self._inbox.put(call),
            self._seeds.__next__,
            self._opening,
        )
        self._players = [Player(launch, copy, port, Scene(copy, shared)) for copy, port in enumerate(ports)]
        try:
            for player in self._players:
                player.start()
        except BaseException:
            self.close()
            raise

    @property
    def ports(self) -> list[int]:
        return [player.listener.port for player in self._players]

    def reset(self) -> Mapping[str, Step]:
        """Wait for every player to connect, and to report its first agents."""
        return self._gather(self._players, float("inf"))

    def step(self, actions: Mapping[str, Actions]) -> Mapping[str, Step]:
        answered = [player for player in self._players if not player.awaited]
        for player in answered:
            player.answer(actions)
        return self._gather(answered, PATIENCE_SECONDS)

    def set_parameters(self, values: Mapping[str, Any]) -> None:
        """Each is a number or a sampler. The players have them from their next step on."""
        for player in self._players:
            player.frames += _parameter_frames(values, next(self._seeds))
        self._parameters |= values

    def set_properties(self, values: Mapping[str, float]) -> None:
        """Send float properties."""
        frames = {name: side_channels.property_frame(name, value) for name, value in values.items()}
        self._own_properties |= frames
        self.properties |= values
        for player in self._players:
            player.frames += b"".join(frames.values())

    def take_statistics(self) -> dict[str, Summary]:
        """What the players have recorded since the last call."""
        taken, self._shared.statistics = self._shared.statistics, {}
        return taken

    def close(self) -> None:
        players, self._players = self._players, []
        with ExitStack() as afterwards:
            for player in players:
                afterwards.callback(player.close)
            for player in players:
                player.dismiss()
            deadline = monotonic() + SECONDS_TO_QUIT
            for player in players:
                player.wait_for_exit(deadline)

    def _opening(self, seed: int) -> bytes:
        engine, properties = side_channels.engine_frames(self._settings), self._own_properties.values()
        return b"".join([engine, _parameter_frames(self._parameters, seed), *properties])

    def _gather(self, expected: list[Player], patience: float) -> dict[str, Step]:
        """Take in calls until the `expected` players have reported, or anybody if there are none."""
        news: dict[Player, News] = {player: [] for player in self._players}
        deadline, starting = monotonic() + patience, patience == float("inf")
        while True:
            if starting:
                due = any(player.awaited for player in expected)
            else:
                due = any(player.awaited == "step" for player in expected)
                due = due or (not expected and all(player.awaited for player in self._players))
            now = monotonic()
            if self._inbox.empty():
                if now - self._checked_at >= SECONDS_BETWEEN_CHECKS:
                    self._check(news, now)
                    continue
                if not due or now > deadline:
                    break
            try:
                listener, data = self._inbox.get(timeout=SECONDS_BETWEEN_CHECKS)
            except Empty:
                continue
            for player in self._players:
                if player.listener is listener and player.awaited:
                    news[player] += player.receive(data)
            self._drop_the_gone()
        # In the order of the players, so that a run does not depend on who was quicker.
        return _steps([part for parts in news.values() for part in parts])

    def _check(self, news: dict[Player, News], now: float) -> None:
        # A long gap means that the trainer itself was held up, which is not the players' fault.
        seconds, self._checked_at = min(now - self._checked_at, PATIENCE_SECONDS), now
        for player in self._players:
            if player.awaited:
                news[player] += player.check(seconds)
        self._drop_the_gone()

    def _drop_the_gone(self) -> None:
        for player in self._players:
            if player.gone:
                if len(self._players) == 1:
                    raise player.gone
                self._players = [other for other in self._players if other is not player]
                log.warning(f"{player.gone} Training goes on with the other players.")


def _parameter_frames(values: Mapping[str, Any], seed: int) -> bytes:
    seeds = np.random.SeedSequence(seed).generate_state(len(values)).tolist()
    return b"".join(map(side_channels.parameter_frame, values, values.values(), seeds))


def _steps(news: News) -> dict[str, Step]:
    """Join each behaviour's parts, and tell each team which rows will answer it."""
    parts: dict[str, list[Step]] = {}
    starts: dict[str, int] = {}
    for team, step, answers in news:
        parts.setdefault(team.behavior, []).append(step)
        if count := len(step.decisions.slot):
            start = starts.get(team.behavior, 0)
            team.rows = slice(start, start + count) if answers is None else start + answers
            starts[team.behavior] = start + count
    return {
        name: steps[0]
        if len(steps) == 1
        else Step(_joined([step.endings for step in steps]), _joined([step.decisions for step in steps]))
        for name, steps in parts.items()
    }


def _joined(batches: list[Batch]) -> Batch:
    batches = [batch for batch in batches if len(batch.slot)] or batches[:1]
    first = batches[0]
    if len(batches) == 1:
        return first
    mask = None
    if width := next((batch.mask.shape[1] for batch in batches if batch.mask is not None), 0):
        mask = np.concatenate(
            [np.ones((len(batch), width), bool) if batch.mask is None else batch.mask for batch in batches]
        )
    plain = (name for name in first.__dataclass_fields__ if name not in ("obs", "mask"))
    return type(first)(
        obs={name: np.concatenate([batch.obs[name] for batch in batches]) for name in first.obs},
        mask=mask,
        **{name: np.concatenate([getattr(batch, name) for batch in batches]) for name in plain},
    )
