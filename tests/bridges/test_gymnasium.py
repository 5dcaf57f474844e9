import gymnasium
import numpy as np
import pytest
from gym_envs import Counter, Echo, Sign
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

from sandlot.bridges.gymnasium import GymSource
from sandlot.core.environment import Actions
from sandlot.core.errors import SettingsError, SpaceError, WorldError

WAYS = ["own loop", "bare vector", *AutoresetMode]


def copying(factory):
    return lambda: gymnasium.wrappers.TransformObservation(factory(), np.copy, None)


def opened(way, *factories, seed=0):
    if way == "own loop":
        waiting = iter(factories)
        return GymSource(lambda: next(waiting)()).open(len(factories), seed)
    if way == "bare vector":
        return GymSource(SyncVectorEnv(factories, autoreset_mode=AutoresetMode.SAME_STEP)).open(1, seed)
    if way is AutoresetMode.SAME_STEP:
        # Here Gymnasium itself resets before anyone can copy the final observation.
        factories = [copying(factory) for factory in factories]
    return GymSource(VectorWrapper(SyncVectorEnv(factories, copy=False, autoreset_mode=way))).open(1, seed)


def steps_of(env, calls):
    """Yield steps, always answering with the first choice."""
    step = env.reset()["agent"]
    for _ in range(calls):
        yield step
        count = len(step.decisions)
        actions = {"agent": Actions(np.zeros((count, 0)), np.zeros((count, 1), int))} if count else {}
        step = env.step(actions)["agent"]


def transitions(env, calls):
    """Return, by slot, (obs, reward, next obs, how it ended) with the first number of each observation."""
    found, waiting = {}, {}
    for endings, decisions in steps_of(env, calls):
        for row, slot in enumerate(endings.slot):
            how = "truncated" if endings.truncated[row] else "terminated"
            found[slot].append((waiting.pop(slot), endings.reward[row], endings.obs["obs"][row, 0], how))
        for row, slot in enumerate(decisions.slot):
            obs, reward = decisions.obs["obs"][row, 0], decisions.reward[row]
            if slot in waiting:
                found[slot].append((waiting[slot], reward, obs, None))
            else:
                assert reward == decisions.elapsed[row] == 0
            found.setdefault(slot, [])
            waiting[slot] = obs
    return found


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_resetting_gives_the_same_transitions_from_a_reused_array(way):
    found = transitions(opened(way, Counter, lambda: Counter(2, "truncated")), 12)
    assert found[0][:6] == [(0, 1, 1, None), (1, 1, 2, None), (2, 1, 3, "terminated")] * 2
    assert found[1][:6] == [(0, 1, 1, None), (1, 1, 2, "truncated")] * 3


@pytest.mark.parametrize("way", WAYS)
def test_an_ending_with_both_flags_is_a_termination(way):
    assert transitions(opened(way, lambda: Counter(1, "both")), 5)[0][:2] == [(0, 1, 1, "terminated")] * 2


@pytest.mark.parametrize("mode", AutoresetMode)
def test_an_id_plays_exactly_as_gymnasiums_own_vector_environment(mode):
    vector = gymnasium.make_vec("CartPole-v1", 3, "sync", vector_kwargs={"autoreset_mode": mode})
    ours, theirs = (
        transitions(GymSource(target).open(3, 7), 60) for target in ("CartPole-v1", VectorWrapper(vector))
    )
    for slot in range(3):
        assert ours[slot][:45] == theirs[slot][:45]


def test_an_id_keeps_its_time_limit():
    found = transitions(GymSource("MountainCar-v0").open(1, 0), 202)[0]
    assert [how for *_, how in found[198:]] == [None, "truncated", None]


@pytest.mark.parametrize("declared", [None, "Sometimes"])
def test_an_unknown_way_of_resetting_is_refused(declared):
    vector = SyncVectorEnv([Counter])
    vector.metadata["autoreset_mode"] = declared
    with pytest.raises(WorldError, match="NEXT_STEP, SAME_STEP or DISABLED"):
        GymSource(vector).open(1, 0)


def test_copies_that_share_one_array_keep_their_own_observations():
    shared = np.zeros(1, np.float32)

    class Sharing(Counter):
        def step(self, action):
            shared[0] = self.length
            return shared, 0.0, False, False, {}

    *_, step = steps_of(opened("own loop", lambda: Sharing(5), lambda: Sharing(6)), 2)
    assert step.decisions.obs["obs"].tolist() == [[5], [6]]


@pytest.mark.parametrize("way", WAYS)
def test_an_environment_cannot_alter_the_actions_that_it_is_given(way):
    class Vandal(Echo):
        def step(self, action):
            action[:] = 9
            return super().step(action)

    env = opened(way, lambda: Vandal(action_space=spaces.Box(-np.inf, np.inf, (1,))))
    env.reset()
    actions = Actions(np.full((1, 1), 0.5, np.float32), np.zeros((1, 0), int))
    env.step({"agent": actions})
    assert actions.continuous == 0.5


def test_copies_episodes_and_neighbouring_seeds_share_no_stream():
    def starts(seed):
        return [row[0] for rows in transitions(GymSource(Sign).open(4, seed), 4).values() for row in rows]

    assert starts(0) == starts(0)
    assert len({*starts(0), *starts(1)}) == 24


@pytest.mark.parametrize("way", WAYS)
def test_a_mask_in_the_info_belongs_to_its_own_observation(way):
    class Alternating(Counter):
        def info(self):
            return {"action_mask": np.eye(2, dtype=np.int8)[int(self.count[0]) % 2]}

        def reset(self, **options):
            return super().reset(**options)[0], self.info()

        def step(self, action):
            return *super().step(action)[:4], self.info()

    for step in steps_of(opened(way, Alternating, lambda: Alternating(2)), 9):
        for reports in filter(len, step):
            assert reports.mask.tolist() == [[x % 2 == 0, x % 2 == 1] for x in reports.obs["obs"][:, 0]]


def test_a_mask_may_have_an_array_for_each_branch():
    env = Echo(action_space=spaces.MultiDiscrete([2, 3]), info={"action_mask": ([0, 1], [1, 0, 1])})
    assert GymSource(env).open(1, 0).reset()["agent"].decisions.mask.tolist() == [[0, 1, 1, 0, 1]]


@pytest.mark.parametrize("mask", [[1, 1, 1], [0, -np.inf], "all"])
def test_a_mask_of_another_kind_is_refused_unless_masks_are_off(mask):
    env = Echo(info={"action_mask": mask})
    with pytest.raises(SpaceError, match="info_masks=false"):
        GymSource(env).open(1, 0).reset()
    assert GymSource(env, info_masks=False).open(1, 0).reset()["agent"].decisions.mask is None


def test_only_environments_that_we_made_are_closed():
    made, theirs, vector = Counter(), Counter(), SyncVectorEnv([Counter])
    for target in (lambda: made, theirs, vector):
        GymSource(target).open(1, 0).close()
    assert (made.closed, theirs.closed, vector.closed) == (True, False, False)


def test_a_factory_that_returns_one_object_twice_is_refused_and_cleaned_up():
    env = Counter()
    with pytest.raises(SettingsError, match="same environment twice"):
        GymSource(lambda: env).open(2, 0)
    assert env.closed


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        ((np.zeros(1), 0.0, False, {}), WorldError, r"returned \(ndarray, float, bool, dict\)"),
        ((np.zeros(1), [1, 2], False, False, {}), WorldError, "A reward is one number"),
        ((np.zeros(1), None, False, False, {}), WorldError, "gave the reward None"),
        ((np.zeros(1), 0.0, np.ones(2, bool), False, {}), WorldError, "one bool each"),
        ((np.zeros(2), 0.0, False, False, {}), SpaceError, r"shape \(2,\); its space has \(1,\)"),
    ],
)
def test_a_misshapen_step_is_named(result, error, message):
    class Odd(Counter):
        def step(self, action):
            return result

    with pytest.raises(error, match=message):
        transitions(opened("own loop", Counter, Odd), 2)


@pytest.mark.parametrize(
    ("target", "parameters", "message"),
    [
        ("CartPol-v1", {}, "Did you mean: `CartPole`"),
        ("no_such_package:Env-v0", {}, "No module named 'no_such_package'"),
        ("Pendulum-v1", {"gravity": 3}, "world.gravity"),
        (Counter, {"lenght": 3}, "Did you mean 'length'"),
        (dict, {}, "returned a dict"),
    ],
)
def test_a_wrong_id_or_argument_is_refused(target, parameters, message):
    with pytest.raises(SettingsError, match=message):
        GymSource(target, parameters).open(1, 0)


def test_a_missing_extra_names_its_install_command(monkeypatch):
    def missing():
        raise gymnasium.error.DependencyNotInstalled("Box2D is not installed")

    spec = gymnasium.envs.registration.EnvSpec("NeedsBox-v0", missing)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with pytest.raises(SettingsError, match=r'pip install "\.\[box2d\]"'):
        GymSource(spec.id).open(1, 0)


def test_an_old_reset_and_a_missing_step_are_named():
    class Old(Counter):
        def reset(self):
            return super().reset()

    class Still(Counter):
        step = gymnasium.Env.step

    with pytest.raises(WorldError, match=r"it is reset\(self, \*, seed=None, options=None\)"):
        transitions(opened("own loop", Old), 2)
    with pytest.raises(WorldError, match="Still has no step"):
        transitions(opened("own loop", Still), 2)


def test_each_copy_samples_its_spaces_from_seeded_streams_of_its_own():
    def samples(seed):
        envs = [Counter(), Counter()]
        opened("own loop", lambda: envs[0], lambda: envs[1], seed=seed).reset()
        opened("own loop", Counter, seed=None).reset()
        return [(env.observation_space.sample()[0], env.action_space.np_random.random()) for env in envs]

    assert samples(0) == samples(0)
    assert len(np.unique([samples(0), samples(1)])) == 8
