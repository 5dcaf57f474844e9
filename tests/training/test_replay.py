import re
from dataclasses import dataclass, field

import numpy as np
import pytest
from probes import SPEC, decisions, endings, step

from sandlot.core.environment import Actions
from sandlot.core.errors import SettingsError, WorldError
from sandlot.core.players import MEMORY
from sandlot.core.spaces import Box
from sandlot.core.specs import BehaviorSpec
from sandlot.core.stored import read_state, write_state
from sandlot.learning.batch import row_bytes
from sandlot.learning.dqn import DQN
from sandlot.training import room
from sandlot.training.replay import Replay

IMAGES = BehaviorSpec(Box((64, 64, 3), "uint8", image="hwc"), SPEC.action_space)


def store(size=64, spec=SPEC, **settings):
    usual = {"update_every": 4, "minibatch_size": 8, "discount": 0.9}
    return Replay(spec, DQN(replay_size=size, **usual | settings))


def record(replay, *steps):
    """Each agent's continuous action is what it observed."""
    for each in steps:
        for reports in each:
            reports.obs[MEMORY] = -reports.obs["obs"].repeat(2, axis=1)
        replay.observe(each)
        seen = each.decisions.obs["obs"]
        replay.answer(Actions(seen, np.zeros((len(seen), 2), int)), np.zeros(len(seen)))
    return replay


def seen(obs):
    return obs["obs"][:, 0]


def targets(replay):
    """Return the target of everything that is sampled, by its observation. Each is its own value."""
    batch = replay.sample(500)
    return dict(zip(seen(batch.obs), batch.reward + batch.discount * seen(batch.next_obs), strict=True))


@pytest.mark.parametrize("earlier", range(9))  # so that the episode lies all around the ring
@pytest.mark.parametrize(("truncated", "first", "second"), [(True, 10.9, 11), (False, 2.8, 2)])
def test_a_window_stops_at_the_end_of_an_episode(truncated, first, second, earlier):
    replay = record(
        store(8, n_step=3),
        *(step(decisions([1], -1, reward=1000)) for _ in range(earlier)),
        step(decisions([0], 3)),
        step(decisions([0], 4, reward=1)),
        step(decisions([0], -5), endings([0], 10, 2, truncated)),
        step(decisions([0], -6, reward=1000)),
    )
    found = targets(replay)
    assert (found[3], found[4]) == pytest.approx((first, second), abs=1e-4)


@pytest.mark.parametrize("earlier", range(5))
def test_a_window_never_joins_the_newest_row_to_the_oldest(earlier):
    replay = record(
        store(4, n_step=3),
        *(step(decisions([0], 7, reward=1000)) for _ in range(earlier + 1)),
        *(step(decisions([0], obs, reward)) for obs, reward in [(3, 1000), (4, 1), (10, 2)]),
    )
    assert targets(replay) == pytest.approx({7: 1000 + 0.9 + 1.62 + 7.29, 3: 10.9, 4: 11}, abs=1e-4)


@pytest.mark.parametrize(("by", "target"), [("decision", 21), ("time", 17.58)])
def test_a_gap_of_three_ticks_is_discounted_once_or_three_times(by, target):
    replay = record(store(discount_by=by), step(decisions([0])), step(decisions([0], 20, 3, elapsed=3)))
    assert targets(replay) == pytest.approx({0: target}, abs=1e-4)


def test_a_clock_that_runs_backwards_is_refused():
    replay = record(store(discount_by="time"), step(decisions([0])), step(decisions([0], elapsed=-1)))
    with pytest.raises(WorldError, match="backwards"):
        replay.sample(1)


@dataclass
class Decision:
    """The oracle's record: one object for each observation, pointing at what followed it."""

    number: int  # what it observed, and its place in the order of arrival
    mask: list[bool]
    closed: bool = False
    reward: float = 0
    elapsed: float = 0
    successor: "Decision | None" = field(default=None, repr=False)
    later: "Decision | None" = field(default=None, repr=False)  # in its slot, in whatever episode

    def window(self, n_step, by):
        """Return the reward, the discount and the observation that bootstraps, if any."""
        discount = 0.9 ** (self.elapsed if by == "time" else 1)
        if self.successor is None:
            return self.reward, 0, None
        if n_step == 1 or not self.successor.closed:
            return self.reward, discount, self.successor
        reward, further, last = self.successor.window(n_step - 1, by)
        return self.reward + discount * reward, discount * further, last


class Lives:
    """Agents that are born, die, are cut off and decide at their own pace. The last is nearly silent."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.all, self.open, self.latest, self.ticks = [], {}, {}, 0

    def kept(self, size):
        return {each.number for each in self.all[-size:] if each.closed}

    def tick(self):
        self.ticks += 1
        active = [slot for slot, pace in {0: 1, 1: 0.7, 2: 0.3, 40: 0.06}.items() if self.rng.random() < pace]
        ending = [slot for slot in self.rng.permutation(active) if self.rng.random() < 0.25]
        deciding = [s for s in self.rng.permutation(active) if s not in ending or self.rng.random() < 0.6]
        truncated = self.rng.random(len(ending)) < 0.5
        ended = endings(ending, truncated=truncated, **self._news(len(ending), 0.4))
        for row, slot in enumerate(ending):
            if slot in self.open:
                self._close(ended, row, self._new(ended, row) if truncated[row] else None)
        asking = decisions(deciding, **self._news(len(deciding), 0.7))
        asking.mask[:, [0, 3]] = True
        for row, slot in enumerate(deciding):
            new = self._new(asking, row)
            if slot in self.open:
                self._close(asking, row, new)
            if slot in self.latest:
                self.latest[slot].later = new
            self.open[slot] = self.latest[slot] = new
        return step(asking, ended) if ending else step(asking)

    def _news(self, count, allowed):
        reward, group_reward, elapsed = self.rng.integers([-9, -9, 0], [9, 9, 4], (count, 3)).T
        return {
            "reward": reward,
            "group_reward": group_reward * (self.ticks > 20 and self.ticks % 2),
            "elapsed": elapsed,
            "mask": self.rng.random((count, 5)) < allowed,
        }

    def _new(self, reports, row):
        reports.obs["obs"][row] = len(self.all)
        branches = reports.mask[row, :3].tolist(), reports.mask[row, 3:].tolist()
        self.all.append(Decision(len(self.all), [ok or not any(each) for each in branches for ok in each]))
        return self.all[-1]

    def _close(self, reports, row, successor):
        last = self.open.pop(reports.slot[row])
        last.closed, last.successor, last.elapsed = True, successor, reports.elapsed[row]
        last.reward = reports.reward[row] + reports.group_reward[row]


def check(batch, lives, size, n_step=1, by="decision"):
    """Compare a batch with the record. It must hold every closed row among the last `size`, and no other."""
    numbers, rows = np.unique(seen(batch.obs).astype(int), return_index=True)
    assert set(numbers) == lives.kept(size)
    assert np.array_equal(batch.continuous[:, 0], seen(batch.obs))
    for number, row in zip(numbers, rows, strict=True):
        reward, discount, last = lives.all[number].window(n_step, by)
        assert abs(batch.reward[row] - reward) < 1e-4
        assert abs(batch.discount[row] - discount) < 1e-6
        assert batch.mask[row].tolist() == lives.all[number].mask
        if last:
            assert (seen(batch.next_obs)[row], batch.next_mask[row].tolist()) == (last.number, last.mask)


@pytest.mark.parametrize(("size", "n_step"), [(16, 1), (17, 3), (29, 2), (50, 8)])
@pytest.mark.parametrize("by", ["decision", "time"])
def test_samples_match_a_record_of_each_agent_under_any_lifecycle(size, n_step, by):
    lives, replay = Lives(size + len(by)), store(size, n_step=n_step, discount_by=by)
    lost = 0  # ticks on which an open row had been overwritten
    for _ in range(150):
        record(replay, lives.tick())
        lost += any(each.number < len(lives.all) - size for each in lives.open.values())
        if lives.kept(size):
            check(replay.sample(20 * size), lives, size, n_step, by)
    assert lost


def check_sequences(batch, lives, size, length):
    check(batch, lives, size)
    for obs in (batch.obs, batch.next_obs):
        assert np.array_equal(obs[MEMORY][:, 0], -seen(obs))
    numbers, linked = seen(batch.obs).astype(int).reshape(-1, length), batch.linked.reshape(-1, length)
    assert not linked[:, 0].any()
    triples = zip(numbers[:, :-1].flat, numbers[:, 1:].flat, linked[:, 1:].flat, strict=True)
    for before, after, follows in set(triples):
        last = lives.all[before]
        goes_on = last.later is not None and last.later.closed
        assert not goes_on or after == last.later.number
        assert follows == (goes_on and last.successor is last.later)


@pytest.mark.parametrize(("size", "longest", "length"), [(16, 4, 4), (37, 32, 8), (23, 3, 2)])
def test_sequences_follow_one_slot_and_are_linked_only_within_an_episode(size, longest, length):
    lives, replay = Lives(size), store(size, memory=1, sequence_length=longest)
    for _ in range(80):
        record(replay, lives.tick())
        if lives.kept(size):
            batch = replay.sample(16 * size * length)
            check_sequences(batch, lives, size, length)
    assert batch.linked.any()


@pytest.mark.parametrize("ticks", [6, 60])
def test_closed_rows_are_sampled_evenly(ticks):
    lives, replay = Lives(0), store(32)
    record(replay, *(lives.tick() for _ in range(ticks)))
    kept = lives.kept(32)
    numbers, counts = np.unique(seen(replay.sample(4000 * len(kept)).obs), return_counts=True)
    assert set(numbers) == kept
    assert counts == pytest.approx(4000, abs=300)  # 4.7 deviations


@pytest.mark.parametrize("copies", [1, 7, 60])
def test_updates_per_step_do_not_depend_on_the_copies(copies):
    replay, sizes = store(256, warmup_steps=50, update_every=16, gradient_steps=3), []
    for tick in range(420 // copies + 1):
        record(replay, step(decisions(range(copies))))
        sizes += [len(batch.reward) for batch in replay.due()]
        assert len(sizes) == max(0, tick * copies - 50) // 16
    assert sizes == [3 * 8] * 23


def test_an_update_waits_while_no_closed_row_is_left():
    replay = store(4, update_every=1)
    for _ in range(4):
        record(replay, step(decisions([0])))
        replay.truncate_open()
    record(replay, step(decisions([0], 1)), step(ending=endings([0])))
    for _ in range(4):
        record(replay, step(decisions([0])))
        replay.truncate_open()
    assert (replay.closed, list(replay.due())) == (1, [])
    record(replay, step(decisions([0], 2)), step(ending=endings([0])))
    assert [seen(batch.obs).tolist() for batch in replay.due()] == [[2] * 8] * 2


@pytest.mark.parametrize("together", [1, 10])
def test_a_store_too_small_for_its_agents_is_refused_whether_or_not_they_take_turns(together):
    turns = [step(decisions(range(first, first + together))) for first in range(0, 10, together)] * 3
    with pytest.raises(SettingsError, match=r"algorithm\.replay_size.*Raise it"):
        record(store(8), *turns)
    assert record(store(40), *turns).closed == 20


def test_an_episode_that_is_cut_short_bootstraps_from_its_open_decision():
    replay = record(store(n_step=3), step(decisions([0], 1)), step(decisions([0], 10, reward=1)))
    replay.truncate_open()
    record(replay, step(decisions([0], -5, reward=1000)), step(ending=endings([0], reward=2)))
    assert targets(replay) == pytest.approx({1: 10, -5: 2})


def test_images_stay_bytes_and_are_copied_and_stored_once():
    replay, reused = store(100, IMAGES), decisions([0])
    reused.obs = {"obs": np.zeros((1, 64, 64, 3), np.uint8)}
    for value in range(156, 256):
        reused.obs["obs"][:] = value
        replay.observe(step(reused))
    batch = replay.sample(300)
    now, after = batch.obs["obs"], batch.next_obs["obs"]
    assert now.dtype == after.dtype == np.uint8
    assert np.array_equal(after, now + 1)
    state = replay.get_state()
    saved = sum(array.nbytes for array in (*state["obs"].values(), *state["columns"].values(), state["next"]))
    assert saved == 100 * row_bytes(IMAGES) < 100 * (64 * 64 * 3 + 64)


def reloaded(replay, folder, size, **settings):
    write_state(folder, "replay", replay.get_state())
    other = store(size, **settings)
    other.set_state(read_state(folder, "replay"))
    return other


@pytest.mark.parametrize("ticks", [0, 3, 50])  # empty, warming up, and wrapped around
@pytest.mark.parametrize("settings", [{"n_step": 3}, {"memory": 1}])
def test_a_saved_store_goes_on_exactly(tmp_path, ticks, settings):
    lives, first = Lives(1), store(31, warmup_steps=10, **settings)
    for _ in range(ticks):
        list(record(first, lives.tick()).due())
    second, updates = reloaded(first, tmp_path, 31, warmup_steps=10, **settings), 0
    for _ in range(30):
        news = lives.tick()
        ours, theirs = (list(record(each, news).due()) for each in (first, second))
        np.testing.assert_equal(ours, theirs)
        updates += len(ours)
    assert updates > 5


@pytest.mark.parametrize("ticks", [5, 50])
@pytest.mark.parametrize("sizes", [(31, 17, 17, 40), (31, 90, 90, 20)])
@pytest.mark.parametrize("settings", [{"n_step": 3}, {"memory": 1}])
def test_a_store_of_another_size_keeps_the_latest_rows_and_goes_on(tmp_path, ticks, sizes, settings):
    lives, replay = Lives(2), store(sizes[0], **settings)
    record(replay, *(lives.tick() for _ in range(ticks)))
    held = sizes[0]
    for size in sizes[1:]:
        replay, held = reloaded(replay, tmp_path, size, **settings), min(held, len(lives.all))
        for _ in range(6):
            before = len(lives.all)
            record(replay, lives.tick())
            held = min(held + len(lives.all) - before, size)
            if "memory" in settings:
                check_sequences(replay.sample(128 * held), lives, held, 8)
            else:
                check(replay.sample(20 * held), lives, held, 3)


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(room, "total_memory", lambda: 2**30)


def refusal(size):
    """Return the size that the refusal names."""
    with pytest.raises(SettingsError, match=r"algorithm\.replay_size: .* GiB") as caught:
        store(size, IMAGES)
    return int(re.search(r"([\d,]+) rows would fit", str(caught.value))[1].replace(",", ""))


def test_a_store_that_would_not_fit_is_refused_with_a_size_that_does(small_machine):
    fits = refusal(10**12)
    assert store(fits, IMAGES).capacity == fits
    assert refusal(fits * 11 // 10) == fits


def test_stores_share_the_memory_until_one_is_let_go(small_machine):
    fits = refusal(10**6)
    first = store(fits * 2 // 3, IMAGES)
    first.cycle = first  # as a finished run leaves it
    left = refusal(fits)
    assert store(left, IMAGES).capacity < fits / 2
    del first
    assert store(fits, IMAGES).capacity == fits


def test_a_container_limit_counts_as_the_machines_memory(tmp_path, monkeypatch):
    (tmp_path / "none").write_text("max\n")
    (tmp_path / "low").write_text("12345\n")
    monkeypatch.setattr(room, "_CONTAINER_LIMITS", [tmp_path / name for name in ("absent", "none", "low")])
    assert room.total_memory() == 12345
