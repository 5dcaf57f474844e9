"""Sensors beside the vector: their order, stacking, entity lists, and users' own."""

import dataclasses

import numpy as np
import pytest
from worlds_support import both_modes, decisions, endings, play

from sandlot import Academy, Agent, Agents, Arena, EntitySensor, Sensor, parameter
from sandlot.core.errors import WorldError
from sandlot.simulation.world import World


class Odometer(Sensor):
    """Counts its updates in this episode."""

    def __init__(self, scale, **options):
        super().__init__(2, **options)
        self.scale = scale
        self.count = 0

    def reset(self):
        self.count = 0

    def update(self, agent):
        self.count += 1
        self.values[0] = self.scale * self.count
        if self.count == 1:
            self.values[1] = agent.index + 1


class Lamp(Sensor):
    def __init__(self):
        super().__init__((1, 2, 1), image=True, stack=2)

    def update(self, agent):
        self.values[0, agent.step_count % 2, 0] = 250 + agent.step_count


class Head:
    def __init__(self):
        self.ears = [Odometer(10.0), Odometer(100.0, name="Zebra")]


class Probe(Agent):
    continuous_actions = 1
    max_step = 3
    stacked_observations = 3
    wheel: Odometer = Odometer(1.0, stack=2)
    lamp = Lamp()
    crowd = EntitySensor(size=2, capacity=3)

    def __init__(self):
        self.head = Head()

    def collect_observations(self, sensor):
        sensor.add(self.step_count + 10 * self.completed_episodes + self.wheel.values[0] / 4)
        for number in range(3 - self.step_count):
            self.crowd.add((number + 1, self.index))


class Pair(Arena):
    probes = Agents(Probe, 2)


@pytest.fixture(scope="module", params=[False, True], ids=["python", "compiled"])
def probed(request):
    """The reports of slot 3, the second agent of the second copy."""
    log = play(Pair, request.param, steps=5, copies=2)
    return [[row for row in rows if row["slot"] == 3] for rows in (decisions(log), endings(log))]


def test_sensors_are_named_after_their_attributes_and_ordered_by_name():
    env = World(Pair, compiled=False).open(1, 0)
    obs, spec = env.reset()["Probe"].decisions.obs, env.behaviors["Probe"]
    shapes = {
        "Zebra": (2,),
        "crowd": (3, 2),
        "head.ears.0": (2,),
        "lamp": (1, 2, 2),
        "obs": (3,),
        "wheel": (4,),
    }
    assert [(name, leaf.shape) for name, leaf in spec.observations.items()] == list(shapes.items())
    assert [(name, values.shape[1:]) for name, values in obs.items()] == list(shapes.items())
    assert (obs["lamp"].dtype, spec.observations["lamp"].image) == (np.uint8, "hwc")
    assert spec.observations["crowd"].entities


def test_a_stack_starts_from_zeros_and_holds_nothing_of_the_last_episode(probed):
    asked, ended = probed
    assert [row["obs"] for row in asked[:4]] == [
        [0, 0, 1.25],
        [0, 1.25, 2.5],
        [1.25, 2.5, 3.75],
        [0, 0, 11.25],
    ]
    assert ended[0]["obs"] == [2.5, 3.75, 4.0]
    assert [row["wheel"] for row in asked[:4]] == [[0, 0, 1, 2], [1, 2, 2, 0], [2, 0, 3, 0], [0, 0, 1, 2]]


def test_images_stack_along_their_channels(probed):
    assert [row["lamp"] for row in probed[0][:2]] == [[[[0, 0], [0, 251]]], [[[0, 252], [251, 0]]]]


def test_the_sensors_of_parts_are_updated_and_reset(probed):
    assert [(row["head.ears.0"][0], row["Zebra"][0]) for row in probed[0][2:4]] == [(30, 300), (10, 100)]


def test_an_entity_list_is_padded_and_cleared(probed):
    assert [row["crowd"] for row in probed[0][:2]] == [[[1, 1], [2, 1], [0, 0]], [[1, 1], [0, 0], [0, 0]]]


class Careless(Agent):
    continuous_actions = 1
    slip: int = parameter(0)
    things = EntitySensor(size=2, capacity=1)

    def collect_observations(self, sensor):
        if self.slip == 1:
            self.things.add(1.0, 2.0, 3.0)
        for _ in range(2 * (self.slip == 2)):
            self.things.add(1.0, 2.0)

    def on_action_received(self, action):
        self.things.add(1.0, 2.0)


@both_modes
@pytest.mark.parametrize(
    ("slip", "message"),
    [(0, "only during its agent's collect_observations"), (1, "3 values where 2"), (2, "full at 1")],
)
def test_entities_are_never_dropped_or_padded_in_silence(compiled, slip, message):
    with pytest.raises(WorldError, match=message):
        play(Careless, compiled, slip=slip)


def test_seven_values_where_eight_are_declared_are_refused():
    class Short(Agent):
        continuous_actions = 1
        observation_size = 8

        def collect_observations(self, sensor):
            sensor.add(np.zeros(7))

    with pytest.raises(WorldError, match="7 values where 8"):
        play(Short, False)


def test_a_sensor_made_in_initialize_serves_an_agent_born_later():
    class Chick(Agent):
        continuous_actions = 1

        observation_size = 1

        def initialize(self):
            self.sense = Odometer(1.0 + self.index)

        def collect_observations(self, sensor):
            sensor.add(0.0)

    class Nest(Arena):
        chicks = Agents(Chick, 0, capacity=2)

        def on_tick(self):
            if not self.chicks.full:
                self.chicks.spawn()

    assert [row["sense"][0] for row in decisions(play(Nest, False, steps=2))] == [1, 2, 2]


def test_a_declaration_may_replace_a_sensor_but_one_behaviour_needs_the_same():
    class Mixed(Arena):
        near = Agents(Careless)
        far = Agents(Careless, things=EntitySensor(size=2, capacity=5))

    with pytest.raises(WorldError, match=r"differ in sensors.*\(1, 2\).*\(5, 2\)"):
        Academy(Mixed, compiled=False)


@pytest.mark.parametrize("name", ["obs", "first"])
def test_two_sensors_cannot_share_a_name(name):
    class Twice(Agent):
        first = Odometer(1.0)
        second = Odometer(1.0, name=name)

    with pytest.raises(WorldError, match=f"two sensors named '{name}'"):
        Academy(Twice, compiled=False)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (0, {}),
        (2.5, {}),
        ((4, 4), {"image": True}),
        (2, {"stack": 0}),
        ((10**5, 10**5), {}),
        (2, {"name": 3}),
    ],
)
def test_a_sensor_with_impossible_settings_is_refused(shape, options):
    with pytest.raises(WorldError, match="Sensor"):
        Sensor(shape, **options)


def test_the_vector_takes_values_only_while_observing():
    class Hoarder(Agent):
        continuous_actions = 1

        def collect_observations(self, sensor):
            self.kept = sensor
            sensor.add(1.0)

        def on_action_received(self, action):
            self.kept.add(2.0)

    with pytest.raises(WorldError, match="only in collect_observations"):
        play(Hoarder, False)


@dataclasses.dataclass(slots=True)
class Turret:
    eye: Odometer
    targets: list


def test_sensors_are_found_wherever_an_agent_keeps_them():
    class Tank(Agent):
        __slots__ = ("slotted",)
        continuous_actions = 1
        shared = [Odometer(1.0)]  # noqa: RUF012

        def initialize(self):
            self.slotted = Odometer(2.0)
            self.by_side = {"left": Odometer(3.0)}
            if self.behavior_name == "Heavy":
                self.turret = Turret(Odometer(4.0), list(self.arena.light))

    class Range(Arena):
        light = Agents(Tank, 2)
        heavy = Agents(Tank, behavior_name="Heavy")

    log = play(Range, False, steps=1)
    expected = {"shared.0": 1, "slotted": 2, "by_side.left": 3}
    assert [{name: row[name][0] for name in expected} for row in decisions(log)] == [expected] * 3
    assert decisions(log, "Heavy")[0]["turret.eye"][0] == 4
