"""Unity players behind the `Environment` contract, with the agents of all of them in one batch."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

import numpy as np

from sandlot.bridges.unity import side_channels
from sandlot.bridges.unity.batches import steps_of
from sandlot.bridges.unity.listener import Listener
from sandlot.bridges.unity.player import Launch, Player
from sandlot.bridges.unity.scene import News, Scene, Shared
from sandlot.bridges.unity.settings import UnitySettings
from sandlot.core.environment import Actions, Step
from sandlot.core.statistics import Summary

PATIENCE_SECONDS = 0.5  # then a step returns with no news, so that the caller can see to Ctrl-C
SECONDS_BETWEEN_CHECKS = 0.1
LONGEST_GAP_SECONDS = 1.0
SECONDS_TO_QUIT = 3.0

log = logging.getLogger("sandlot")


class UnityPlayers:
    """Players run side by side, and a step waits for all. One that is restarting joins a later step.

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
        self._news: dict[int, News] = {}  # by copy, until all have reported
        self._changes = 0  # of parameters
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
        while any(player.awaited for player in self._players):
            self._listen()
        return self._take_news()

    def step(self, actions: Mapping[str, Actions]) -> Mapping[str, Step]:
        if not self._news:  # or else the last call gave up waiting, and these answer nothing
            for player in self._players:
                if not player.awaited:
                    player.answer(actions)
        deadline = monotonic() + PATIENCE_SECONDS
        while monotonic() < deadline:
            self._listen()
            if self._news and not any(player.awaited == "step" for player in self._players):
                return self._take_news()
        return {}

    def set_parameters(self, values: Mapping[str, Any]) -> None:
        """Each is a number or a sampler. The players have them from their next step on."""
        self._changes += 1
        for player in self._players:
            player.frames += self._parameter_frames(values, player.seed)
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
        return b"".join([engine, self._parameter_frames(self._parameters, seed), *properties])

    def _parameter_frames(self, values: Mapping[str, Any], seed: int) -> bytes:
        seeds = np.random.SeedSequence([seed, self._changes]).generate_state(len(values)).tolist()
        return b"".join(map(side_channels.parameter_frame, values, values.values(), seeds))

    def _listen(self) -> None:
        """Take in one call, if one comes soon. Now and then, see whether the silent players still live."""
        with suppress(Empty):
            listener, data = self._inbox.get(timeout=SECONDS_BETWEEN_CHECKS)
            for player in self._players:
                if player.listener is listener and player.awaited:
                    self._note(player, player.receive(data))
        if (now := monotonic()) - self._checked_at >= SECONDS_BETWEEN_CHECKS and self._inbox.empty():
            # A long gap means that the trainer itself was held up, which is not the players' fault.
            seconds, self._checked_at = min(now - self._checked_at, LONGEST_GAP_SECONDS), now
            for player in self._players:
                if player.awaited:
                    self._note(player, player.check(seconds))

    def _note(self, player: Player, news: News | None) -> None:
        if news is not None:
            self._news.setdefault(player.copy, []).extend(news)
        if player.gone:
            if len(self._players) == 1:
                raise player.gone
            self._players = [other for other in self._players if other is not player]
            log.warning(f"{player.gone} Training goes on with the other players.")

    def _take_news(self) -> dict[str, Step]:
        """They go in the order of the copies, so that a run does not depend on who was quicker."""
        news, self._news = self._news, {}
        return steps_of([part for copy in sorted(news) for part in news[copy]])
