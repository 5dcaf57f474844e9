import copy
import functools
import json
import os
import pickle
import pkgutil
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scripted
from worlds_support import import_source, random_actions

from sandlot.core.errors import CheckpointError
from sandlot.simulation.compiler.heap import HeapColumn
from sandlot.simulation.compiler.layout import Link, Member
from sandlot.simulation.compiler.numba_streams import NumbaStreams
from sandlot.simulation.compiler.program import Program
from sandlot.simulation.copies import Copies
from sandlot.simulation.world import World
from sandlot.worlds import BUILT_IN

# One world with all that the built-in ones lack, so that it is compiled once.
FAIR = """
import enum
import random

import numpy as np

from sandlot import Agent, Agents, Arena, Sensor, parameter

DRIFT = 0.25


class Mood(enum.Enum):
    CALM = 1
    WILD = 5


class Echo(Sensor):
    def update(self, agent):
        self.values[0] = agent.trail[1, 0]


class Guest(Agent):
    continuous_actions = 1

    def collect_observations(self, sensor):
        sensor.add(self.step_count, self.last_action.continuous[0])


class Critic(Guest):
    observation_size = 2
    echo = Echo(1, stack=2)
    trail = np.zeros((2, 2))

    def initialize(self):
        self.trail[1, 0] = self.rng.random()


class Juggler(Agent):
    discrete_branches = (3,)
    stacked_observations = 3
    decision_period = 2
    max_step = 7
    echo = Echo(1, stack=2)
    trail = np.zeros((2, 2))
    mood = Mood.CALM
    spot = (0.0, 0)

    def on_episode_begin(self):
        super().on_episode_begin()
        if self.arena.swaps and self.completed_episodes > 0:
            self.set_model(random.choice(["Juggler", "Clown", "Mime"]))

    def collect_observations(self, sensor):
        sensor.add(self.trail[0, 0], self.spot[0], self.mood == Mood.WILD, self.arena.board[1])

    def on_action_received(self, action):
        self.trail[0, 0] += random.gauss(0, 1) + DRIFT * action.discrete[0]
        self.trail[1, 0] += np.random.normal() * self.arena.wind
        self.spot = (random.random(), self.step_count)
        self.mood = Mood.WILD if np.random.random() < 0.5 else Mood.CALM
        self.arena.star = self

    def heuristic(self, action):
        self.memory.setdefault(self.step_count, 0)


class Fair(Arena):
    jugglers = Agents(Juggler, 2)
    guests = Agents(Guest, 0, capacity=2)
    critics = Agents(Critic, 0, capacity=1)
    wind: float = parameter(1.0)
    limit: float = parameter(9.0)
    swaps: bool = parameter(True)
    rigged: bool = parameter(False)
    star = None

    def initialize(self):
        self.board = self.rng.random(4)
        self.corner = self.board[1:3]
        self.odds = self.rng.random(3) if self.rigged else np.arange(3.0)
        self.odds.flags.writeable = False
        self.record("opened", self.board[0])
        for juggler in self.jugglers:
            juggler.memory = {}
            if self.swaps and self.rng.random() < 0.5:
                juggler.set_model("Clown")

    def on_tick(self):
        self.corner[0] += min(self.odds[1], self.limit)
        if self.star is not None:
            self.star.add_reward(self.rng.random())
        if self.time > 8 and not self.guests.full:
            self.guests.spawn()
            self.record("guests", self.board[1])
        if self.time > 10 and not self.critics.full:
            self.critics.spawn()
        if self.time % 5 == 0 and self.guests[0].enabled:
            self.guests[0].despawn()
"""


@functools.cache
def built_in(name):
    return World(pkgutil.resolve_name(BUILT_IN[name]), True, heuristics=True)


@pytest.fixture(scope="module")
def fair(tmp_path_factory):
    return World(import_source(tmp_path_factory.mktemp("fair"), FAIR).Fair, True)


def stage(commands=range(scripted.SWAP), seed=0):
    rng = np.random.default_rng(seed)
    places = [(tick + 1, slot) for tick in range(scripted.TICKS) for slot in range(scripted.SLOTS)]
    script = {place: rng.choice(commands, 2) for place in places if rng.random() < 0.4}
    world = scripted.stage(script=script, periods=(1, 2, 3), limit=6)
    return World(world, True, {"wage": 0.125}, heuristics=True)


def through_a_file(snapshot):
    arrays = []

    def set_aside(array):
        assert array.dtype.kind in "biuf"
        assert array.flags.c_contiguous
        arrays.append(np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape))
        return {"#": len(arrays) - 1}

    text = json.dumps(snapshot, default=set_aside, allow_nan=False, sort_keys=True)
    return json.loads(text, object_hook=lambda each: arrays[each["#"]] if "#" in each else each)


def exactly(value):
    """A form that compares bit for bit and in order, and outlives the next step."""
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, value.tobytes()
    if isinstance(value, dict):
        return [(key, exactly(item)) for key, item in value.items()]
    if isinstance(value, tuple | list):
        return [exactly(item) for item in value]
    if hasattr(value, "__dataclass_fields__"):
        return exactly({name: getattr(value, name) for name in value.__dataclass_fields__})
    return value


def play_on(env, news, steps, heuristics=False):
    """Return all that the environment told, and its last news."""
    rng, log = np.random.default_rng(steps), [exactly(news), exactly(env.behaviors)]
    for count in range(steps):
        actions = {
            name: env.heuristic(name).act(step)
            if heuristics and count % 2 == 0
            else random_actions(env.behaviors[name], step.decisions, rng)
            for name, step in news.items()
        }
        news = env.step(actions)
        log.append(exactly(news))
    return log, news


def after(world, steps, copies=3, heuristics=False):
    env = world.open(copies, 0)
    return env, play_on(env, env.reset(), steps, heuristics)[1]


def assert_goes_on_exactly(world, moment, steps=40, heuristics=False):
    unbroken, news = after(world, moment, heuristics=heuristics)
    saved = through_a_file(after(world, moment, heuristics=heuristics)[0].snapshot())
    restored = world.open(3, 1)
    again = restored.restore(saved)
    assert play_on(restored, again, steps, heuristics)[0] == play_on(unbroken, news, steps, heuristics)[0]
    assert restored.take_statistics() == unbroken.take_statistics()


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_world_goes_on_exactly(name):
    for moment in random.Random(name).sample(range(120), 2):
        assert_goes_on_exactly(built_in(name), moment, steps=80, heuristics=True)


@pytest.mark.parametrize("seed", range(8))
def test_births_deaths_groups_and_requests_go_on_exactly(seed):
    assert_goes_on_exactly(stage(seed=seed), random.Random(seed).randrange(scripted.TICKS))


@pytest.mark.parametrize("moment", [0, 1, 4, 7, 8, 13, 30])
def test_streams_stacks_arrays_and_late_behaviours_go_on_exactly(fair, moment):
    assert_goes_on_exactly(fair, moment)


def test_behaviours_are_listed_as_they_were(fair):
    early, late = (after(fair, steps)[0] for steps in (0, 30))
    assert not {"Guest", "Critic"} & early.behaviors.keys()
    assert late.behaviors.keys() == {"Juggler", "Clown", "Mime", "Guest", "Critic"}
    for env in (early, late):
        restored = fair.open(3, 1)
        restored.restore(env.snapshot())
        assert list(restored.behaviors.items()) == list(env.behaviors.items())


def test_taking_snapshots_changes_nothing(fair):
    (watched, news), (alone, same) = after(fair, 5), after(fair, 5)
    for steps in range(1, 6):
        watched.snapshot()
        (log, news), (expected, same) = play_on(watched, news, steps), play_on(alone, same, steps)
        assert log == expected


def test_parameters_that_wait_for_an_episode_are_kept(fair):
    env, news = after(fair, 3)
    env.set_parameters({"wind": 3.0, "limit": np.inf})
    restored = fair.open(3, 1)
    again = restored.restore(through_a_file(env.snapshot()))
    for each in (env, restored):
        each.set_parameters({"swaps": False})
    assert play_on(restored, again, 20)[0] == play_on(env, news, 20)[0]
    assert (restored.arenas[0].wind, restored.arenas[0].limit) == (3.0, np.inf)


def test_the_tree_does_not_grow_with_the_copies(fair):
    few, many = (after(fair, 30, copies)[0].snapshot() for copies in (8, 64))
    texts = [json.dumps(each, default=lambda _: "array") for each in (few, many)]
    assert len(texts[1]) == len(texts[0]) + 1  # the second digit of the count


CHILD = """
import importlib, pickle, sys
from pathlib import Path
from test_snapshot import World, play_on

module, file = importlib.import_module(sys.argv[1]), Path(sys.argv[2])
env = World(module.Fair, True).open(3, 1)
news = env.restore(pickle.loads(file.read_bytes()))
file.write_bytes(pickle.dumps(play_on(env, news, 30)[0]))
"""


def test_a_world_goes_on_in_a_new_process(fair, tmp_path):
    (env, news), file = after(fair, 20), tmp_path / "exchange"
    file.write_bytes(pickle.dumps(through_a_file(env.snapshot())))
    module = sys.modules[fair.arena_class.__module__]
    paths = os.pathsep.join(map(str, (Path(module.__file__).parent, *Path(__file__).parents[:2])))
    command = [sys.executable, "-c", CHILD, module.__name__, file]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, check=True)
    assert pickle.loads(file.read_bytes()) == play_on(env, news, 30)[0]


# What a restored world may have otherwise, since no step's result depends on it.
NOT_STATE = {
    "Cohort": {"_columns", "_no_endings", "_everybody"},  # shortcuts
    "BehaviorSpec": {"observations", "continuous_size", "branches", "_observed"},  # cached properties
    "Machine": {"_program", "_heap", "_views", "_entry", "_like", "_contents", "_fingerprint"},
    "Routes": {"_visitors"},  # padded differently; `members` shows what it holds
}


def everything(root):
    """Each value that can be reached from `root`, by its path. The heap is read through its views."""
    found, seen, queue = {}, {}, [("env", root)]
    for path, value in queue:
        if isinstance(value, HeapColumn):
            value = value.items()
        elif isinstance(value, np.random.BitGenerator):
            value = value.state
        elif isinstance(value, NumbaStreams):  # its bytes keep a spare value that is used up
            value = value.twisters()
        if isinstance(value, np.ndarray | int | float | str | bytes | set | None):
            found[path] = repr(value) if isinstance(value, float) else exactly(value)
        elif isinstance(value, tuple) or not (callable(value) or id(value) in seen):
            seen[id(value)] = value
            if isinstance(value, dict):
                parts = enumerate(value.items())
            elif isinstance(value, tuple | list):
                parts = enumerate(value)
            else:
                cls = type(value)
                names = {*getattr(value, "__dict__", ()), *getattr(value.__class__, "__slots__", ())}
                names |= {name for name, each in vars(cls).items() if type(each).__name__ == "Attribute"}
                names -= NOT_STATE.get(cls.__name__, set())
                parts = [(name, getattr(value, name, None)) for name in sorted(names)]
            queue += [(f"{path}.{key}", part) for key, part in parts]
    return found


def missed(world, steps, meddle=lambda env: None):
    """The paths at which a restored environment differs from the one that was saved."""
    env, restored = after(world, steps)[0], world.open(3, 0)
    meddle(env)
    restored.restore(through_a_file(env.snapshot()))
    ours, theirs = (everything([each, list(map(each.members, each.behaviors))]) for each in (env, restored))
    return sorted(path for path in ours | theirs if ours.get(path, ...) != theirs.get(path, ...))


@pytest.mark.parametrize("name", BUILT_IN)
def test_no_attribute_of_a_built_in_world_is_missed(name):
    """If this fails, save the new attribute. List it in NOT_STATE only if no step depends on it."""
    assert missed(built_in(name), 25) == []


def test_no_attribute_of_the_other_worlds_is_missed(fair):
    assert missed(stage(), 12) == []
    assert missed(fair, 25, lambda env: env.set_parameters({"wind": 2.0})) == []


def test_the_guard_notices_an_attribute_that_is_not_saved(fair):
    [path] = missed(fair, 5, lambda env: setattr(env._routes.cohorts["Guest"], "served", 1))
    assert path.endswith(".served")


def test_a_world_that_runs_as_python_is_refused(fair):
    env = World(fair.arena_class, False).open(3, 0)
    with pytest.raises(CheckpointError, match=r"^the world runs as Python$"):
        env.restore(after(fair, 1)[0].snapshot())
    env.reset()
    with pytest.raises(CheckpointError, match=r"^the world runs as Python$"):
        env.snapshot()


def test_a_world_that_is_about_to_fall_back_is_refused(fair):
    env, _ = after(fair, 1)
    env.arenas[0].wind = "strong"
    with pytest.raises(CheckpointError, match=r"^the world runs as Python$"):
        env.snapshot()


def test_heuristics_that_ran_as_python_are_refused(fair):
    env, _ = after(fair, 1, heuristics=True)
    with pytest.raises(CheckpointError, match="heuristics run as Python"):
        env.snapshot()


def test_python_code_in_the_arguments_of_set_model_is_refused():
    env, _ = after(stage([scripted.SWAP]), 10)
    with pytest.raises(CheckpointError, match="call Python code"):
        env.snapshot()


def test_a_model_is_refused_while_it_waits_and_once_it_plays(fair):
    env, news = after(World(fair.arena_class, True, {"swaps": False}), 1)
    env.arenas[0].jugglers[0].set_model("Juggler", scripted.Always(1))
    for _ in range(2):
        with pytest.raises(CheckpointError, match="has given its agents models"):
            env.snapshot()
        _, news = play_on(env, news, 3)


class Notes:
    decision = ending = print


def test_writers_are_refused_while_they_are_attached(fair):
    env, _ = after(fair, 1)
    agent, writer = env.arenas[0].jugglers[0], Notes()
    agent.add_writer(writer)
    with pytest.raises(CheckpointError, match="writers are attached"):
        env.snapshot()
    agent.remove_writer(writer)
    assert fair.open(3, 0).restore(env.snapshot())


def test_a_snapshot_fits_only_a_fresh_world_of_its_kind_and_size(fair):
    env, _ = after(fair, 3)
    saved = through_a_file(env.snapshot())
    for other, reason in [
        (env, "has already begun"),
        (fair.open(4, 0), "saved with 3 copies, but now has 4"),
        (built_in("cartpole").open(3, 0), "code or constants have changed"),
    ]:
        with pytest.raises(CheckpointError, match=reason):
            other.restore(saved)
    saved["machine"]["fingerprint"]["sandlot"] = "0"
    with pytest.raises(CheckpointError, match="another version of Sandlot"):
        fair.open(3, 0).restore(saved)


def test_code_is_told_apart_by_its_edits_but_not_by_its_place(tmp_path):
    def meaning(source):
        cls = import_source(tmp_path, source).Fair
        return Program(Copies(cls, 1, np.random.SeedSequence(0), {}, False), ()).meaning()

    original = meaning(FAIR)
    assert meaning("# In another file and module, and a line lower.\n" + FAIR) == original
    for old, new in [("DRIFT = 0.25", "DRIFT = 0.5"), ("time > 8", "time >= 8"), ('"Mime"', '"Fool"')]:
        assert meaning(FAIR.replace(old, new)) != original


def test_an_edited_default_is_refused_and_not_undone(fair, monkeypatch):
    saved = after(fair, 3)[0].snapshot()
    monkeypatch.setattr(fair.arena_class, "wind", 2.0)
    with pytest.raises(CheckpointError, match="starting values have changed"):
        World(fair.arena_class, True).open(3, 0).restore(saved)


def test_read_only_arrays_that_differ_are_refused(fair):
    world = World(fair.arena_class, True, {"rigged": True})
    saved = after(world, 3)[0].snapshot()
    assert world.open(3, 0).restore(saved)
    with pytest.raises(CheckpointError, match="read-only values differ"):
        world.open(3, 1).restore(saved)


def branches(tree, path=()):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield (*path, key), value
        if isinstance(value, dict | list):
            yield from branches(value, (*path, key))


def test_a_missing_key_or_an_array_of_another_form_is_refused(fair):
    saved = through_a_file(after(fair, 12, copies=1)[0].snapshot())
    damages = [(path, None) for path, _ in branches(saved) if isinstance(path[-1], str)]
    for path, value in branches(saved):
        if isinstance(value, np.ndarray):
            damages += [(path, value.astype(np.complex64)), (path, np.stack([value, value]))]
    for (*path, last), value in random.Random(0).sample(damages, 40):
        broken = copy.deepcopy(saved)
        holder = functools.reduce(lambda tree, key: tree[key], path, broken)
        if value is None:
            del holder[last]
        else:
            holder[last] = value
        with pytest.raises(CheckpointError):
            fair.open(1, 0).restore(broken)


@pytest.mark.parametrize("kind", [Link, Member])
def test_a_reference_to_nothing_is_refused(fair, kind):
    env, _ = after(fair, 3)
    saved, contents = copy.deepcopy(env.snapshot()), env._engine._machine._contents
    place = next(places[0] for slot, places, _ in contents._references if isinstance(slot.kind, kind))
    saved["machine"]["heap"]["words"][np.searchsorted(contents._values, place)] += 1
    with pytest.raises(CheckpointError, match="references do not fit"):
        fair.open(3, 0).restore(saved)


def test_a_position_outside_a_generators_key_is_refused(fair):
    saved = after(fair, 3)[0].snapshot()
    saved["machine"]["streams"][1]["positions"][0] = -1
    with pytest.raises(CheckpointError, match="random generators do not fit"):
        fair.open(3, 0).restore(saved)
