"""Drives one agent by its heuristic, with a person's keys or without, and records it."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sandlot.bridges.recordings import DemoWriter
from sandlot.core.environment import Actions, Actor, Step
from sandlot.core.errors import SettingsError, WorldError, suggest
from sandlot.simulation.agent import Agent
from sandlot.simulation.agents import agent_name
from sandlot.simulation.arena import Arena
from sandlot.simulation.canvas import check_drawn
from sandlot.simulation.pictures import check_size
from sandlot.simulation.window import NoWindowError, Window, WindowClosed
from sandlot.simulation.world import World
from sandlot.training.evaluation import MAX_STEPS
from sandlot.training.saved import SavedRun
from sandlot.training.seeds import derive, own_global_random
from sandlot.training.settings import RunSettings
from sandlot.training.stage import Request, Showing, Stage, players
from sandlot.training.targets import find_target
from sandlot.training.user_code import refuse_while_importing

log = logging.getLogger("sandlot")
_WAITING_FPS = 30


def play(
    target: Any,
    *,
    agent: str | None = None,
    run: str | os.PathLike[str] | None = None,
    record: str | os.PathLike[str] | None = None,
    episodes: Any = None,
    ticks: Any = None,
    seed: int = 0,
    speed: float = 1.0,
    size: int | tuple[int, int] = 600,
    headless: bool = False,
    sample: bool = False,
    force: bool = False,
    world: Mapping[str, Any] | None = None,
    algorithm: Any = None,
) -> Showing:
    """Play one agent of a world in a window, where its `heuristic` can read `keyboard`.

    `agent` is a name such as "players_1", by default the first. The others follow the policies of `run`,
    or else their heuristics. `record` names a file for the agent's decisions. It stops after `episodes`
    of that agent or `ticks`, or when the window is closed. `headless` runs a scripted heuristic at full
    speed with no window, as does a recording with a limit where there is no screen.
    """
    refuse_while_importing()
    request, size = Request(episodes=episodes, ticks=ticks, seed=seed, speed=speed), check_size(size)
    if headless and not (request.episodes or request.ticks):
        raise SettingsError("With no window to close, it would never stop. Give --episodes or --ticks.")
    with own_global_random(request.seed), contextlib.ExitStack() as stack:
        if run is None:
            saved, found = None, find_target(target, RunSettings(world=dict(world or {}), compiled=False))
        else:
            saved = SavedRun(run, target=target, world=world, algorithm=algorithm, compiled=False)
            found = saved.target
        if not isinstance(found.source, World):
            raise SettingsError(f"{found.name} has no heuristic to play by. Only an Agent class has one.")
        env: Any = stack.enter_context(found.open(1, derive(request.seed, "episodes")))
        stage = Stage(env, found.name, request, size)
        chosen = _choose(env.arenas[0], agent)
        writer = None if record is None else stack.enter_context(DemoWriter(record, overwrite=force))
        window = None if headless else _open_window(stage, recording=writer is not None)
        if window:
            stage.screen = stack.enter_context(window)
            check_drawn(env.arenas[0])
        seat = _Seat(stage, chosen, window, writer)
        others = players(env, saved, sample, request.seed)
        try:
            seat.play(others, patience=found.at_least_an_episode(MAX_STEPS))
        except WindowClosed:
            pass
        except BaseException as error:
            if writer and seat.records:
                error.add_note(f"What was recorded is in {writer.path}")
            raise
    return stage.result(writer.path if writer and seat.records else None)


def _choose(arena: Arena, name: str | None) -> Agent:
    agents = {agent_name(agent): agent for agent in arena._everyone}
    if name is not None and name not in agents:
        raise SettingsError(f"There is no agent {name!r}. {suggest(str(name), list(agents)[:1000])}")
    agent = arena._everyone[0] if name is None else agents[name]
    if type(agent).heuristic is Agent.heuristic:
        raise WorldError(
            f"{type(agent).__name__} has no heuristic to play by. Give it a method heuristic(self, action), "
            'with lines such as action.continuous[0] = keyboard.axis("left", "right").'
        )
    return agent


def _open_window(stage: Stage, recording: bool) -> Window | None:
    try:
        return Window(stage.name)
    except NoWindowError as reason:
        if not (recording and (stage.request.episodes or stage.request.ticks)):
            raise NoWindowError(
                f"{reason}\nA scripted heuristic can be recorded without one: give --record and --episodes."
            ) from None
        log.warning(f"{reason}\nRecording the heuristic with nobody at the keys.")
        return None


class _Seat:
    """The chosen agent's place. After a death, whoever is born in its slot takes it."""

    def __init__(self, stage: Stage, agent: Agent, window: Window | None, writer: DemoWriter | None) -> None:
        self.stage, self.env, self.agent = stage, stage.env, agent
        self.window = window
        self.writer = writer
        self.records = 0

    def play(self, others: Callable[[str], Actor], patience: int) -> None:
        """Unseen and with no limit on ticks, give up on an episode after `patience` steps."""
        stage, waited = self.stage, 0
        for news in stage.steps(lambda name: _Shared(self, name, others)):
            waited += 1
            for name, step in news.items():
                own = _select(step, self.rows(name, step))
                stage.score(name, own)
                if len(own.endings):
                    waited = 0
                    stage.count_episode()
                    if self.writer:
                        self.writer.ending(0, name, self.env.behaviors[name], own.endings)
                        self.records += 1
            if waited > patience and not (self.window or stage.request.ticks):
                raise WorldError(
                    f"{agent_name(self.agent)} has ended no episode in {patience:,} steps. "
                    "Give the world a max_step, or stop by --ticks."
                )

    def rows(self, name: str, step: Step) -> list[np.ndarray]:
        """Which of the endings, and which of the decisions, are the chosen agent's."""
        members = self.env.members(name)
        return [np.array([members[slot] is self.agent for slot in each.slot], bool) for each in step]

    def decide(self, name: str, step: Step) -> Actions:
        with self.window.keys.decision(self._idle) if self.window else contextlib.nullcontext():
            action = self.env.heuristic(name).act(step)
        self.env.answer(name, step.decisions.slot, action)  # which checks it, and clips it
        done = self.agent.last_action
        action = Actions(np.array([done.continuous]), np.array([done.discrete]))
        if self.writer:
            self.writer.decision(0, name, self.env.behaviors[name], step.decisions, action)
            self.records += 1
        return action

    def _idle(self) -> None:
        """Drawing goes on during a wait, so a heuristic can move a cursor."""
        if not (self.window and self.window.show(self.stage.picture(), _WAITING_FPS)):
            raise WindowClosed


class _Shared:
    """Plays a behaviour that the chosen agent may belong to."""

    def __init__(self, seat: _Seat, name: str, others: Callable[[str], Actor]) -> None:
        self.seat = seat
        self.name = name
        self.others = others(name)

    def act(self, step: Step) -> Actions:
        ended, deciding = self.seat.rows(self.name, step)
        theirs = self.others.act(_select(step, [~ended, ~deciding]))
        if not deciding.any():
            return theirs
        own = self.seat.decide(self.name, _select(step, [ended, deciding]))
        if len(deciding) == 1:
            return own
        row = int(deciding.argmax())
        return Actions(
            *(np.concatenate([rest[:row], one, rest[row:]]) for rest, one in zip(theirs, own, strict=True))
        )


def _select(step: Step, rows: list[np.ndarray]) -> Step:
    return Step(step.endings.select(rows[0]), step.decisions.select(rows[1]))
