"""Jobs that step and score Sandlot's built-in worlds."""

import pkgutil
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import sandlot
from jobs.method import EVALUATION_SEED
from sandlot import Actions, BehaviorSpec
from sandlot.core.environment import Reports, Step
from sandlot.core.returns import Returns
from sandlot.simulation.world import World
from sandlot.worlds import BUILT_IN


def random_actions(spec: BehaviorSpec, decisions: Reports, rng: np.random.Generator) -> Actions:
    """Draw evenly from what is allowed."""
    scores = rng.random((len(decisions), sum(spec.branches)))
    if decisions.mask is not None:
        scores[~decisions.mask] = -1
    discrete = np.empty((len(decisions), len(spec.branches)), np.int64)
    for branch, end in enumerate(np.cumsum(spec.branches)):
        discrete[:, branch] = scores[:, end - spec.branches[branch] : end].argmax(1)
    return Actions(rng.uniform(-1, 1, (len(decisions), spec.continuous_size)).astype(np.float32), discrete)


class RandomPlay:
    """Steps an environment by random actions. Only its own `step` is timed, not the drawing of them."""

    def __init__(self, env: Any, seed: int) -> None:
        self.env = env
        self.rng = np.random.default_rng(seed)
        self.news: Mapping[str, Step] = env.reset()

    def step(self) -> tuple[int, float]:
        """Return the decisions that were answered, and the seconds that it took."""
        specs = self.env.behaviors
        actions = {name: random_actions(specs[name], s.decisions, self.rng) for name, s in self.news.items()}
        start = time.perf_counter()
        self.news = self.env.step(actions)
        seconds = time.perf_counter() - start
        return sum(len(each.discrete) for each in actions.values()), seconds

    def rate(self, seconds: float) -> float:
        """Play for about this long, and return the decisions a second."""
        steps, end = [self.step()], time.perf_counter() + seconds
        while time.perf_counter() < end:
            steps.append(self.step())
        decisions, spent = np.sum(steps, axis=0)
        return decisions / spent


def simulate(agents: int, seconds: float, seed: int, compiled: bool) -> dict[str, Any]:
    """Step each built-in world, in as many copies as begin with `agents` agents."""
    rates, cameras = {}, []
    for name, path in BUILT_IN.items():
        world = World(pkgutil.resolve_name(path), compiled)
        one = world.open(1, seed)
        one.reset()
        starting = sum(agent.enabled for behavior in one.behaviors for agent in one.members(behavior))
        play = RandomPlay(world.open(agents // starting, seed), seed)
        play.rate(seconds / 4)  # lets the episodes drift out of step
        rates[name] = play.rate(seconds)
        spaces = [space for spec in one.behaviors.values() for space in spec.observations.values()]
        if any(getattr(space, "image", None) for space in spaces):
            cameras.append(name)
    return {"rates": rates, "cameras": cameras}


def score(name: str, copies: int, steps: int | None, seed: int) -> dict[str, float]:
    """Train on a built-in world with the defaults, and score that beside random play and the heuristic."""
    with tempfile.TemporaryDirectory() as folder:
        run = sandlot.train(name, steps=steps, seed=seed, out=Path(folder, "run"), quiet=True)
    world = World(pkgutil.resolve_name(BUILT_IN[name]), compiled=True, heuristics=True)
    rng = np.random.default_rng(seed)
    [behavior], policy = world.behavior_names, run.learner.actor()
    players = {
        "random": lambda env, step: random_actions(env.behaviors[behavior], step.decisions, rng),
        "heuristic": by_heuristic,
        "trained": lambda env, step: policy.act(step),
    }
    scores = {key: first_returns(world, copies, player).mean() for key, player in players.items()}
    return scores | {"steps": run.steps, "seconds": run.seconds}


def by_heuristic(env: Any, step: Step) -> Actions:
    [behavior] = env.behaviors
    return env.heuristic(behavior).act(step)


def first_returns(world: World, copies: int, player: Callable[[Any, Step], Actions]) -> np.ndarray:
    """Return what each starting agent of team 0, and its group, earns in its first episode.

    `player` drives that team, and the heuristic any other.
    """
    env, [behavior], running = world.open(copies, EVALUATION_SEED), world.behavior_names, Returns()
    step = env.reset()[behavior]
    waiting = np.array([agent.enabled and agent.team == 0 for agent in env.members(behavior)])
    returns = []
    while waiting.any():
        finished, ended = running.add(step), step.endings.slot[step.endings.counted]
        returns += (finished.returns + finished.group_returns)[waiting[ended]].tolist()
        waiting[ended] = False
        ours, theirs = step.decisions.team == 0, step.decisions.team != 0
        for rows, act in ((ours, player), (theirs, by_heuristic)):
            if rows.any():
                part = Step(step.endings, step.decisions.select(rows))
                env.answer(behavior, part.decisions.slot, act(env, part))
        step = env.advance()[behavior]
    return np.array(returns)
