"""Budgets and first weights by behaviour, and the hooks that go by a behaviour's own steps."""

import numpy as np
import pytest
from gym_envs import SMALL, metrics, same_weights

import sandlot
from sandlot import Agent, Agents, Arena
from sandlot.core.errors import SettingsError

pytestmark = pytest.mark.usefixtures("here")


class Quick(Agent):
    discrete_branches = (2,)
    max_step = 4

    def collect_observations(self, sensor):
        sensor.add(1.0)

    def on_action_received(self, action):
        self.add_reward(1.0)
        self.arena.record("acts", 1.0)


class Slow(Quick):
    pass


class Both(Arena):
    quick = Agents(Quick, 2)
    slow = Agents(Slow, 1)


class Watch(sandlot.Callback):
    def __init__(self):
        self.pauses, self.returns, self.acts = [], [], 0

    def on_fit_begin(self):
        self.run.pause_at("Slow", 10)

    def on_progress(self):
        self.steps = dict(self.run.behavior_steps)
        self.pauses.append(self.steps["Slow"])
        if self.steps["Slow"] == 10:
            self.run.gather_statistics()
            self.run.save()

    def on_episodes_end(self, behavior, episodes):
        self.returns += episodes.returns.tolist() if behavior == "Slow" else []

    def on_statistics(self, statistics):
        self.acts += statistics["acts"].count if statistics else 0

    def on_epoch_end(self, epoch, logs):
        self.saved = (self.run.path / "checkpoints" / "step-30").is_dir()


def train(**settings):
    algorithm = sandlot.PPO(**SMALL | {"rollout_steps": 16, "minibatch_size": 16})
    usual = {"compiled": False, "copies": 1, "seed": 0, "quiet": True, "evaluate": False, "epoch_steps": 1000}
    return sandlot.train(Both, algorithm, **usual | settings)


def test_each_behaviour_learns_for_its_own_budget_and_a_resume_can_raise_one(caplog):
    watch = Watch()
    run = train(budgets={"Quick": 32, "*": 64}, callbacks=watch, out="run")
    assert (run.status, run.steps, watch.steps) == ("finished", 96, {"Quick": 32, "Slow": 64})
    [line] = metrics(run)
    assert (line["Quick/updates"], line["Slow/updates"]) == (2, 4)
    # Each one's last update began one rollout before the end of its own budget.
    rate = SMALL["optimizer"]["lr"]
    assert (line["Quick/lr"], line["Slow/lr"]) == pytest.approx((rate / 2, rate / 4))

    assert 10 in watch.pauses and watch.saved
    assert watch.returns == [4.0] * 16
    assert watch.acts == line["statistics"]["acts"]["count"] == 3 * 64

    assert train(out="run", resume=True).steps == 96
    assert "raise one of its budgets" in caplog.text
    longer = train(out="run", resume=True, budgets={"Quick": 64}, callbacks=watch)
    assert (longer.status, watch.steps) == ("finished", {"Quick": 64, "Slow": 64})
    assert same_weights(longer.learners["Slow"], run.learners["Slow"])
    assert not same_weights(longer.learners["Quick"], run.learners["Quick"])


def test_budgets_must_cover_the_behaviours_and_name_no_others():
    with pytest.raises(SettingsError, match=r"budgets\.Slow: This behaviour has no budget"):
        train(budgets={"Quick": 32})
    with pytest.raises(SettingsError, match=r"budgets\.Quik: .* Did you mean 'Quick'"):
        train(budgets={"Quik": 32, "*": 32})


def test_a_behaviour_can_start_from_a_run_of_its_own():
    first, second = train(steps=3, seed=1), train(steps=3, seed=2)
    run = train(steps=3, init_from=first.path, init_behaviors={"Slow": second.path})
    weights = [each.learners["Slow"].get_weights() for each in (first, run)]
    assert not all(np.array_equal(weights[0][name], weights[1][name]) for name in weights[0])
    assert same_weights(run.learners["Quick"], first.learners["Quick"])
    assert same_weights(run.learners["Slow"], second.learners["Slow"])
