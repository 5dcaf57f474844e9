"""Updates from replay are worked out beside the world, and that changes no result."""

import threading

import numpy as np
import pytest
from probes import decisions, same_weights, step

from sandlot import DQN, BehaviorSpec, Learner
from sandlot.core.errors import NonFiniteError
from sandlot.core.stored import read_state, write_state
from sandlot.training.trainee import Trainee

SLOTS = np.arange(8)
SETTINGS = DQN(
    replay_size=256,
    warmup_steps=0,
    update_every=8,
    gradient_steps=1,
    minibatch_size=8,
    discount=0.9,
    hidden=(),
)


def new_trainee(**changes):
    return Trainee(Learner(SETTINGS.model_copy(update=changes), BehaviorSpec.of(1, branches=(2,))), 1000)


def play(trainee, times, reward=1.0):
    for time in times:
        trainee.act(step(decisions(SLOTS, SLOTS + time, reward)))
    return trainee


def restored(trainee, folder):
    """Return a copy made from disk, which has no work done early to go on."""
    trainee.learner.save(folder)
    write_state(folder, "trainee", trainee.get_state())
    other = Trainee(Learner.load(folder), 1000)
    other.set_state(read_state(folder, "trainee", max_bytes=2**20))
    return other


@pytest.mark.parametrize(("overlap", "elsewhere"), [(True, 4), (False, 0)])
def test_as_many_updates_are_made_and_all_but_the_first_on_another_thread(monkeypatch, overlap, elsewhere):
    threads, learn = [], Learner.learn
    monkeypatch.setattr(
        Learner, "learn", lambda *a, **k: threads.append(threading.current_thread()) or learn(*a, **k)
    )
    assert play(new_trainee(overlap=overlap), range(6)).updates == 5
    assert [thread is not threading.current_thread() for thread in threads[:5]].count(True) == elsewhere


def test_a_restored_trainee_makes_the_same_updates(tmp_path):
    first = play(new_trainee(), range(4))
    second = restored(first, tmp_path)
    assert same_weights(*(play(each, range(4, 8)).learner.get_weights() for each in (first, second)))


def test_weights_that_are_set_in_between_are_the_ones_updated(tmp_path):
    first = play(new_trainee(), range(4))
    first.learner.set_weights(first.learner.get_weights() | {"online.head.layers.0.bias": np.full(3, 50.0)})
    second = restored(first, tmp_path)
    weights = [play(each, [4]).learner.get_weights() for each in (first, second)]
    assert same_weights(*weights)
    assert weights[0]["online.head.layers.0.bias"] == pytest.approx([50] * 3, abs=1)


def test_an_update_has_the_rate_that_holds_when_it_is_due(monkeypatch):
    trainee = play(new_trainee(), range(4))
    before = trainee.learner.get_weights()["online.head.layers.0.weight"]
    monkeypatch.setattr(trainee.timetable, "at", lambda _: {"lr": 0.0})
    assert play(trainee, [4]).losses["lr"] == 0
    assert trainee.learner.get_weights()["online.head.layers.0.weight"] == pytest.approx(before)


def test_a_failed_update_is_reported_and_leaves_the_weights():
    trainee = play(new_trainee(), range(3))
    with pytest.raises(NonFiniteError, match="in update"):
        play(trainee, range(3, 9), reward=1e38)
    assert all(np.isfinite(values).all() for values in trainee.learner.get_weights().values())
