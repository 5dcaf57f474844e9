"""PettingZoo's two interfaces over a `Game`."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from sandlot.bridges.out.game import Game, Player
from sandlot.bridges.out.host import Host
from sandlot.bridges.out.screen import Screen
from sandlot.core.errors import SettingsError


class _Offered:
    """What both interfaces have."""

    def __init__(self, host: Host, render_mode: str | None) -> None:
        self._host = host
        self._game = Game(host)
        self._screen = Screen(render_mode, host.name, host.steps_per_second(self._game.offers))
        self._players: dict[str, Player] = {}
        self.metadata, self.render_mode = {**self._screen.metadata, "name": host.name}, render_mode
        self.possible_agents = self._game.names
        self.agents: list[str] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return self._host.recipe(type(self), self.render_mode)

    @property
    def arena(self) -> Any:
        """The living arena. A reset with a seed replaces it."""
        return self._host.env.arenas[0]

    def observation_space(self, agent: str) -> spaces.Space:
        return self._game.place_of(agent).observation_space

    def action_space(self, agent: str) -> spaces.Space:
        return self._game.place_of(agent).action_space

    def render(self) -> Any:
        return self._screen.render(self.arena)

    def close(self) -> None:
        self._screen.close()

    def _take(self, players: list[Player]) -> None:
        self._players = {player.name: player for player in players}
        if self.render_mode == "human":
            self.render()

    def _require_game(self) -> None:
        if not self.agents:
            raise SettingsError("No game is under way. Call reset() first, and whenever no agents are left.")


class WorldAEC(_Offered, AECEnv):
    """What `as_pettingzoo` returns. Agents that decide in one tick take turns, and then all act at once."""

    rewards: dict[str, float]
    terminations: dict[str, bool]
    truncations: dict[str, bool]
    infos: dict[str, dict[str, Any]]
    _turns: deque[Player]  # of this tick: the finished, then those who decide
    _paid: bool  # whether `rewards` still holds this tick's

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self._take(self._game.reset(seed, options))
        self._cumulative_rewards: dict[str, float] = {}
        # PettingZoo has no reward before the first move, so what is owed waits for the next tick's news.
        self._line_up(dict.fromkeys(self._players, 0.0))

    def step(self, action: Any) -> None:
        self._require_game()
        player = self._turns[0]
        name = player.name
        if not player.over:
            self._game.answer(player, action)
            self._cumulative_rewards[name] = 0.0
        elif action is None:
            self.agents.remove(name)
            for table in (
                self.rewards,
                self._cumulative_rewards,
                self.terminations,
                self.truncations,
                self.infos,
            ):
                del table[name]
        else:
            raise SettingsError(f"The episode of {name} is over, so its action must be None, not {action!r}.")
        self._turns.popleft()
        if self._turns:
            self.agent_selection = self._turns[0].name
            if self._paid:
                self.rewards, self._paid = dict.fromkeys(self.agents, 0.0), False
        elif self.agents:
            self._take(self._game.advance())
            self._line_up({name: player.collect() for name, player in self._players.items()})

    def agent_iter(self, max_iter: int = 2**63) -> Any:
        if not self._host.is_seeded:  # the loop would end at once, and say nothing
            self._require_game()
        return super().agent_iter(max_iter)

    def last(self, observe: bool = True) -> Any:
        self._require_game()
        return super().last(observe)

    def observe(self, agent: str) -> Any:
        """Return what an agent saw when it was last asked, or zeros if it has not been yet."""
        if agent not in self._players:
            raise SettingsError(f"{agent!r} is not in the game, which has {self.agents}.")
        return self._players[agent].observe()

    def _line_up(self, rewards: dict[str, float]) -> None:
        players = self._players
        self.agents = list(players)
        self.rewards, self._paid = rewards, True
        self._cumulative_rewards = {
            name: self._cumulative_rewards.get(name, 0.0) + rewards[name] for name in players
        }
        self.terminations = {name: player.terminated for name, player in players.items()}
        self.truncations = {name: player.truncated for name, player in players.items()}
        self.infos = {name: player.info() for name, player in players.items()}
        self._turns = deque(player for player in players.values() if player.over or player.deciding)
        self.agent_selection = self._turns[0].name


class WorldParallel(_Offered, ParallelEnv):
    """What `as_pettingzoo_parallel` returns. A step runs until one of its agents is to decide."""

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        return self._show(self._game.reset(seed, options))

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        self._require_game()
        deciding = [player for player in self._players.values() if player.deciding]
        for player in deciding:
            if not isinstance(actions, Mapping) or player.name not in actions:
                raise SettingsError(f"{player.name} is to decide. Pass a dictionary that has its action.")
        for player in deciding:
            self._game.answer(player, actions[player.name])
        players = self._game.advance()
        observations, infos = self._show(players)
        rewards = {player.name: player.collect() for player in players}
        terminations = {player.name: player.terminated for player in players}
        return (
            observations,
            rewards,
            terminations,
            {player.name: player.truncated for player in players},
            infos,
        )

    def _show(self, players: list[Player]) -> tuple[dict, dict]:
        self._take(players)
        self.agents = [player.name for player in players if not player.over]
        infos = {player.name: player.info() | {"deciding": player.deciding} for player in players}
        return {player.name: player.observe() for player in players}, infos
