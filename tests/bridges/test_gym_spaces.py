import numpy as np
import pytest
from gym_envs import Echo
from gymnasium import spaces

from sandlot.bridges.gym_spaces import to_spec
from sandlot.bridges.gymnasium import GymSource
from sandlot.core.environment import Actions
from sandlot.core.errors import SpaceError

ANY = spaces.Discrete(2)


def delivered(action_space, continuous=(), discrete=()):
    """Return what the environment gets when a policy answers with one row."""
    echo = Echo(action_space=action_space)
    env = GymSource(echo).open(1, 0)
    env.reset()
    env.step({"agent": Actions(np.array([continuous], np.float32), np.array([discrete], np.int32))})
    assert action_space.contains(echo.actions[0])
    return echo.actions[0]


def test_discrete_actions_begin_at_their_start():
    assert [delivered(spaces.Discrete(3, start=-1), discrete=[i]) for i in range(3)] == [-1, 0, 1]
    assert delivered(spaces.MultiDiscrete([2, 3], start=[5, -2]), discrete=[1, 0]).tolist() == [6, -2]


def test_discrete_observations_are_counted_from_their_start():
    assert to_spec(spaces.Discrete(3, start=-1), ANY).encode([-1, 1])["obs"].tolist() == [0, 2]


@pytest.mark.parametrize(("output", "action"), [(-1, [0, -5]), (0, [5, -3]), (1, [10, -1]), (7, [10, -1])])
def test_lopsided_bounds_are_scaled_to(output, action):
    space = spaces.Box(np.float32([[0, -5]]), np.float32([[10, -1]]))
    assert delivered(space, [output, output]).tolist() == [action]


def test_equal_bounds_give_their_constant_and_infinite_ones_pass_the_value_on():
    space = spaces.Box(np.float32([2, -np.inf]), np.float32([2, np.inf]))
    assert delivered(space, [0.5, 7.0]).tolist() == [2, 7]


def test_nested_actions_arrive_in_their_own_form():
    space = spaces.Dict(
        move=spaces.Tuple([spaces.Box(0, 4, (1,)), spaces.Discrete(3)]), keys=spaces.MultiBinary(2)
    )
    choices = {"move": [2], "keys": [1, 0]}
    action = delivered(space, [0.5], [choice for key in space for choice in choices[key]])
    assert (action["move"][0].tolist(), action["move"][1], action["keys"].tolist()) == ([3], 2, [1, 0])


def test_only_bytes_with_three_axes_are_an_image():
    space = spaces.Dict(
        camera=spaces.Box(0, 255, (8, 6, 3), np.uint8), pair=spaces.Box(0, 255, (2,), np.uint8)
    )
    spec = to_spec(space, ANY)
    assert {name: leaf.image for name, leaf in spec.observations.items()} == {"camera": "hwc", "pair": None}
    encoded = spec.encode_each([{"pair": np.uint8([3, 200]), "camera": np.full((8, 6, 3), 255, np.uint8)}])
    assert encoded["pair"].tolist() == [[3, 200]]
    assert (encoded["camera"].dtype, encoded["camera"].min()) == (np.uint8, 255)


def test_channels_first_must_be_declared():
    image = spaces.Box(0, 255, (3, 16, 16), np.uint8)
    with pytest.raises(SpaceError, match="image_layout=chw"):
        to_spec(image, ANY)
    assert to_spec(image, ANY, "chw").observation_space.image == "chw"


@pytest.mark.parametrize(
    ("observed", "actions", "message"),
    [
        (spaces.Dict(name=spaces.Text(5)), ANY, "observation space at 'name' is Text"),
        (ANY, spaces.Sequence(ANY), "action space is Sequence"),
        (None, ANY, "observation space is None"),
        (spaces.Dict(), ANY, "is empty"),
        (spaces.Box(0, 1, (0,)), ANY, "holds nothing"),
        (spaces.Dict({1: ANY}), ANY, "Keys must be strings"),
        (spaces.Dict({"a/b": ANY, "a": spaces.Dict(b=ANY)}), ANY, "same name"),
        (ANY, spaces.Box(0, 5, (1,), np.int64), "Use Discrete or MultiDiscrete"),
        (ANY, spaces.Box(0, np.inf, (1,)), "bounded on one side only"),
    ],
)
def test_other_spaces_are_refused(observed, actions, message):
    with pytest.raises(SpaceError, match=message):
        to_spec(observed, actions)
