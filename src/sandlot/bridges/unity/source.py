"""Unity's editor, or a player build, as a source of experience."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sandlot.bridges.unity.build import find_executable
from sandlot.bridges.unity.errors import require_unity
from sandlot.bridges.unity.settings import EDITOR_PORT, FIRST_BUILD_PORT, LAST_PORT, UnitySettings
from sandlot.bridges.unity.side_channels import parameter_frame
from sandlot.core.errors import SettingsError

if TYPE_CHECKING:
    from sandlot.bridges.unity.environment import UnityPlayers

MOST_PLAYERS = 256


class UnitySource:
    """With no `build`, it waits for the editor. Builds write their logs into the folder `logs`.

    Each of the environment's `parameters` is a number or a sampler: {"uniform": [min, max]},
    {"gaussian": [mean, sd]} or {"ranges": [[min, max], ...]}, with an optional "seed".
    """

    compiled = False
    agents_per_copy = 1  # Unity tells neither of these
    longest_episode = None

    def __init__(
        self,
        build: Path | None,
        settings: UnitySettings,
        parameters: Mapping[str, Any],
        logs: Path | None = None,
    ) -> None:
        require_unity()
        self.executable = None if build is None else find_executable(build)
        self._settings, self._parameters, self._logs = settings, dict(parameters), logs
        for name, value in parameters.items():
            parameter_frame(name, value)  # so that a mistake shows before anything is started

    def open(self, copies: int, seed: int) -> UnityPlayers:
        """Listen, and start the builds. It is `reset` that waits for them."""
        from sandlot.bridges.unity.environment import UnityPlayers

        first = self._settings.port
        if first is None:
            first = FIRST_BUILD_PORT if self.executable else EDITOR_PORT
        copies = copies if self.executable else 1
        if copies > MOST_PLAYERS:
            raise SettingsError(f"It is {copies:,}; the limit is {MOST_PLAYERS} Unity players.", ("copies",))
        if first + copies - 1 > LAST_PORT:
            raise SettingsError(f"{copies} players from {first} on pass port {LAST_PORT}.", ("unity", "port"))
        ports = [first and first + copy for copy in range(copies)]
        return UnityPlayers(self.executable, ports, self._settings, self._parameters, seed, self._logs)
