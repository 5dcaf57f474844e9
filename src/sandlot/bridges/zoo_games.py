"""Plays one PettingZoo environment, game after game: all agents at once, or turn by turn."""

import logging
from collections.abc import Callable, Hashable
from numbers import Integral, Real
from threading import Event
from typing import Any

from sandlot.bridges.values import misshapen, read_reward
from sandlot.bridges.zoo_steps import Seat
from sandlot.core.errors import WorldError

log = logging.getLogger("sandlot")
STEP_RESULT = "(observations, rewards, terminations, truncations, infos), each a dictionary by agent"


class Table:
    """The agents with an open episode in one copy. It files their reports, and settles a game's outcome."""

    def __init__(self, new_seat: Callable[[Hashable], Seat], is_duel: bool) -> None:
        self.seats: dict[Hashable, Seat] = {}
        self._new_seat = new_seat
        self._is_duel = is_duel
        self._leaving: list[tuple[Seat, Any]] = []  # since the last move, with any stated outcome
        self._moves = 0
        self._paid = False  # whether this game gave a reward before its last move

    def move(self) -> None:
        self._moves += 1
        if self._leaving:
            self._leaving = []

    def decide(self, agent: Hashable, obs: Any, reward: Any, info: Any) -> Seat:
        if obs is None:
            raise WorldError(f"Agent {agent!r} is to act, but the environment gave it no observation.")
        seat = self._report(agent, obs, reward, info)
        seat.decided_at = self._moves
        seat.behavior.deciding.append(seat)
        if seat.reward:
            self._paid = True
        return seat

    def end(self, agent: Hashable, obs: Any, reward: Any, terminated: Any, info: Any) -> None:
        seat = self._report(agent, obs, reward, info)
        # Nothing follows a termination, so there the previous observation will do.
        if obs is None and (seat.obs is None or not terminated):
            raise WorldError(
                f"The episode of {agent!r} ended, but the environment gave no final observation."
            )
        seat.truncated = not terminated
        seat.behavior.ended.append(seat)
        self._leaving.append((self.seats.pop(agent), info.get("outcome") if info else None))

    def finish(self) -> None:
        """Close a game that has no agents left."""
        if self.seats:
            raise self.vanished(next(iter(self.seats)))
        seats = [seat for seat, _ in self._leaving]
        # Between two players, a lone payment from one to the other is the result itself.
        settled = self._is_duel and not self._paid and len(seats) == 2 and seats[0].reward == -seats[1].reward
        for seat, stated in self._leaving:
            if isinstance(stated, Real) and stated in (0, 0.5, 1):
                seat.outcome = float(stated)
            else:
                seat.outcome = (
                    float(seat.reward > 0) if settled and seat.reward and not seat.truncated else 0.5
                )
        self._leaving, self._paid = [], False

    def vanished(self, agent: Hashable) -> WorldError:
        return WorldError(
            f"Agent {agent!r} left env.agents without being reported as terminated or truncated. In a "
            "turn-based environment it must stay there until its own step(None)."
        )

    def _report(self, agent: Hashable, obs: Any, reward: Any, info: Any) -> Seat:
        seat = self.seats.get(agent)
        if seat is None:
            seat = self.seats[agent] = self._new_seat(agent)
            if info and isinstance(info.get("team"), Integral):
                seat.team = int(info["team"])
        if obs is not None:
            seat.behavior.receive(seat, obs, info)
        seat.reward = read_reward(reward)
        seat.elapsed = 0 if seat.decided_at is None else self._moves - seat.decided_at
        return seat


class ParallelGame:
    """A `ParallelEnv`. In each step, all its living agents decide. All copies share `warned`."""

    def __init__(self, env: Any, table: Table, warned: Event) -> None:
        self._env = env
        self._table = table
        self._warned = warned
        self._gone: set[Hashable] = set()

    def reset(self, seed: int | None = None) -> None:
        result = self._env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], dict)):
            raise misshapen(
                "PettingZoo", "reset", result, "(observations, infos), each a dictionary by agent"
            )
        observations, infos = result
        self._gone = set()
        for agent in _first_agents(self._env):
            self._table.decide(agent, observations.get(agent), 0.0, infos.get(agent))

    def step(self) -> None:
        table = self._table
        result = self._env.step({agent: seat.action for agent, seat in table.seats.items()})
        try:
            observations, rewards, terminations, truncations, infos = result
            over = [agent for flags in (terminations, truncations) for agent, flag in flags.items() if flag]
        except (TypeError, ValueError, AttributeError):
            raise misshapen("PettingZoo", "step", result, STEP_RESULT) from None
        table.move()
        # Some environments go on flagging their dead, or add a flag such as "__all__".
        ended = [
            agent
            for agent in dict.fromkeys(over)
            if agent in table.seats or (agent in observations and agent not in self._gone)
        ]
        for agent in ended:
            obs, reward = observations.get(agent), rewards.get(agent, 0.0)
            table.end(agent, obs, reward, terminations.get(agent), infos.get(agent))
        self._gone = set(over)
        living = [agent for agent in self._env.agents if agent not in self._gone]
        for agent in living:
            table.decide(agent, observations.get(agent), rewards.get(agent, 0.0), infos.get(agent))
        if len(table.seats) > len(living):
            raise table.vanished(next(agent for agent in table.seats if agent not in living))
        if len(rewards) > len(living) + len(ended) and not self._warned.is_set():
            self._report_dropped(rewards, rewards.keys() - {*living, *ended, "__all__"})
        if not living:
            table.finish()
            self.reset()

    def _report_dropped(self, rewards: dict[Hashable, Any], absent: set[Hashable]) -> None:
        if paid := [agent for agent in absent if rewards[agent]]:
            self._warned.set()
            log.warning(
                f"Agent {paid[0]!r} was paid {rewards[paid[0]]} while it was not in the game, and such "
                "rewards are dropped. End its episode only once it has been paid. This is said only once."
            )


class TurnGame:
    """An `AECEnv`. In each step one agent decides, and learns what its previous move earned."""

    def __init__(self, env: Any, table: Table) -> None:
        self._env = env
        self._table = table
        self._mover: Seat

    def reset(self, seed: int | None = None) -> None:
        self._env.reset(seed=seed)
        _first_agents(self._env)
        if not self._find_mover():
            raise WorldError("The game was over as soon as it was reset. It needs at least one move.")

    def step(self) -> None:
        self._env.step(self._mover.action)
        self._table.move()
        if not self._find_mover():
            self._table.finish()
            self.reset()

    def _find_mover(self) -> bool:
        """Retire finished agents until a living one is to move. Return false if none is left."""
        env, table = self._env, self._table
        while env.agents:
            agent = env.agent_selection
            obs, reward, terminated, truncated, info = env.last()
            if not (terminated or truncated):
                self._mover = table.decide(agent, obs, reward, info)
                return True
            table.end(agent, obs, reward, terminated, info)
            env.step(None)
            if agent in env.agents and (env.terminations[agent] or env.truncations[agent]):
                raise WorldError(
                    f"Agent {agent!r} is finished, but step(None) did not remove it from env.agents. "
                    "For such an agent, step() must call self._was_dead_step(action) and return."
                )
        return False


def _first_agents(env: Any) -> list[Hashable]:
    if not getattr(env, "agents", None):
        raise WorldError("The environment has no agents after reset(). It must list them in env.agents.")
    return env.agents
