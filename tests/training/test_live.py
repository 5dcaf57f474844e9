"""Learning inside a game that owns the loop."""

import json
import os
import runpy
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gym_envs import SMALL, metrics, same_weights

import sandlot
from sandlot import PPO, Academy, Agent, Agents, Arena, Learner, Trainer
from sandlot.core.errors import CheckpointError, NonFiniteError, SettingsError, SpaceError
from sandlot.learning.programs import Program
from sandlot.training import background

pytestmark = pytest.mark.usefixtures("here")
ROLLOUT = SMALL["rollout_steps"]


class Teller(Agent):
    """Is paid for telling whether a random number is above 0."""

    discrete_branches = (2,)

    def __init__(self, pay=1.0, name="Teller"):
        self.pay, self.behavior_name = pay, name

    def on_episode_begin(self):
        self.number = self.rng.uniform(-1, 1)

    def collect_observations(self, sensor):
        sensor.add(self.number)

    def on_action_received(self, action):
        self.add_reward(self.pay * (action.discrete[0] == (self.number > 0)))
        self.end_episode()

    def heuristic(self, action):
        action.discrete[0] = self.number > 0


def game(algorithm=None, policies=None, pay=1.0, **options):
    academy = Academy(trainer=Trainer(algorithm or PPO(**SMALL), **options), policies=policies)
    for _ in range(16):
        academy.add(Teller(pay))
    return academy


def play(academy, frames):
    for _ in range(frames):
        academy.step()
    return academy.trainer


def played(frames, *arguments, **options):
    with game(*arguments, **options) as academy:
        return play(academy, frames)


def status(trainer):
    return json.loads((trainer.path / "run.json").read_text())["status"]


@pytest.fixture(autouse=True)
def short_warm_up(monkeypatch):
    monkeypatch.setattr(background, "WARM_UP_CALLS", 20)


@pytest.fixture
def gate(monkeypatch):
    """Holds up every update while it is not set."""
    gate, learn = threading.Event(), Learner.learn
    monkeypatch.setattr(Learner, "learn", lambda *a, **k: gate.wait(30) and learn(*a, **k))
    yield gate
    gate.set()


def test_it_learns_while_the_game_runs_and_leaves_a_run():
    with game() as academy:
        trainer = play(academy, 300)
        assert sum(list(academy.returns["Teller"])[-200:]) > 180
    assert (trainer.path.name, trainer.updates, status(trainer)) == (
        "Teller-1",
        300 * 16 // ROLLOUT,
        "finished",
    )
    assert same_weights(sandlot.load(trainer.path), trainer.learners["Teller"])
    assert sum(line["episodes"] for line in metrics(trainer)) == metrics(trainer)[-1]["steps"] == 300 * 16


def test_a_seed_fixes_the_result_however_slow_the_learner_is(gate):
    with game() as academy:
        threading.Timer(0.3, gate.set).start()
        slow = play(academy, 60).learners["Teller"]
    assert same_weights(slow, played(60, save_every=1e-3).learners["Teller"])
    assert not same_weights(slow, played(60, seed=1).learners["Teller"])


def test_frames_go_on_during_an_update_but_only_for_a_quarter_of_a_rollout(gate):
    gate.set()
    with game() as academy:
        assert len(play(academy, 36).learners) == 1
        gate.clear()
        # The fifth rollout is complete at the end of frame 40, and two more frames are a quarter.
        assert play(academy, 6).updates == 4
        frame = threading.Thread(target=academy.step)
        frame.start()
        frame.join(0.2)
        assert frame.is_alive()
        gate.set()
        frame.join()
        assert academy.trainer.updates == 5


def test_only_the_first_frame_prepares_programs_and_none_updates_or_saves(monkeypatch):
    seen = set()

    def spy(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *a, **k: seen.add((name, threading.current_thread() is main)) or real(*a, **k)
        )

    main = threading.current_thread()
    with game(save_every=1e-3) as academy:
        academy.step()
        for owner, name in ((Program, "prepare"), (Learner, "learn"), (Learner, "save")):
            spy(owner, name)
        for agent in academy.agents[1:]:
            agent.despawn()
        for _ in range(40):
            academy.add(Teller())
            academy.step()
        assert list(academy.trainer.learners) == ["Teller"]  # waits for the other thread
        assert seen == {("learn", False), ("save", False)}
        assert sandlot.load(academy.trainer.path).predict([0.5]) in (0, 1)


def test_stored_probabilities_are_those_of_the_policy_that_acted(gate, monkeypatch):
    gate.set()
    batches, learn = [], Learner.learn

    def note(learner, batch, **values):
        policy = learner.model.policy(batch.obs, batch.mask)
        batches.append((batch, policy.log_prob(batch.continuous, batch.discrete), learner.model))
        return learn(learner, batch, **values)

    monkeypatch.setattr(Learner, "learn", note)
    played(48)
    (_, _, older), (batch, current, _) = batches[-2:]
    stale = older.policy(batch.obs, batch.mask).log_prob(batch.continuous, batch.discrete)
    lag = ROLLOUT // 4
    assert batch.log_prob == pytest.approx([*stale[:lag].tolist(), *current[lag:].tolist()], abs=1e-5)
    assert abs(stale - current).max() > 1e-3


def test_learning_stops_at_the_budget_and_the_game_goes_on():
    with game(steps=512) as academy:
        trainer = play(academy, 40)
        weights = trainer.learners["Teller"].fork()
        assert (trainer.learning, trainer.updates, status(trainer)) == (False, 4, "finished")
        assert metrics(trainer)[-1]["lr"] == pytest.approx(0.02 / 4)
        play(academy, 40)
    assert same_weights(weights, sandlot.load(trainer.path))


def test_it_starts_from_a_model_and_may_replace_that_run():
    first = played(100, PPO(**SMALL, discount=0.5), out="run").learners["Teller"]
    with pytest.raises(CheckpointError, match="force=True"):
        Trainer(out="run")
    played(2, policies="run", out="run", force=True)  # too short to learn anything, so it replaces nothing
    assert same_weights(first, sandlot.load("run"))

    with game(
        PPO(rollout_steps=ROLLOUT, minibatch_size=64, passes=2), "run", out="run", force=True
    ) as academy:
        assert same_weights(first, play(academy, 2).learners["Teller"])
        play(academy, 20)
    again = sandlot.load("run")
    assert again.algorithm == first.algorithm and not same_weights(first, again)

    before = first.get_weights()["actor.layers.0.weight"]
    played(10, policies=first)
    assert (first.get_weights()["actor.layers.0.weight"] == before).all()
    for change in ({"hidden": [9]}, {"activation": "tanh"}):
        with pytest.raises(SpaceError, match="weights do not fit"):
            played(1, PPO(**change), first)


def with_a_boss(frames, *arguments, **options):
    with game(*arguments, **options) as academy:
        academy.add(Teller(name="Boss"))
        return play(academy, frames)


def test_carrying_on_keeps_the_policy_of_a_behaviour_that_comes_late_or_never(caplog):
    boss = with_a_boss(10, out="run").learners["Boss"]
    again = {"policies": "run", "out": "run", "force": True, "save_every": 1e-3}
    teller = played(12, **again).learners["Teller"]
    assert same_weights(boss, sandlot.load("run", "Boss")) and "earlier policy for Boss" in caplog.text
    assert same_weights(teller, sandlot.load("run", "Teller"))

    with game(**again) as academy:
        assert list(play(academy, 12).learners) == ["Teller"]  # waits for a save
        academy.add(Teller(name="Boss"))
        assert same_weights(boss, play(academy, 1).learners["Boss"])

    with_a_boss(10, {"Teller": PPO(**SMALL), "Boss": "heuristic"}, {"Teller": "run"}, out="run", force=True)
    assert same_weights(boss, sandlot.load("run", "Boss"))


def test_a_run_can_be_loaded_while_a_save_replaces_its_checkpoint(monkeypatch):
    def after_a_save(*arguments):
        monkeypatch.setattr(Learner, "load", load)
        academy.close()
        return load(*arguments)

    load = Learner.load
    with game(out="run", save_every=1e-6) as academy:
        teller = play(academy, 2).learners["Teller"]
        monkeypatch.setattr(Learner, "load", after_a_save)
        assert same_weights(teller, sandlot.load("run"))


def test_a_run_plays_its_scripted_behaviour_by_script_and_never_with_the_policy_of_another():
    with_a_boss(1, {"Teller": PPO(**SMALL), "Boss": "heuristic"}, out="run")
    for trainer in (None, Trainer()):
        with Academy(policies="run", trainer=trainer) as academy:
            academy.add(Teller(name="Boss"))
            play(academy, 30)
        assert set(academy.returns["Boss"]) == {1}
    with pytest.raises(SettingsError, match="no policy for Boss, which was played by its heuristic"):
        Academy(policies={"Boss": "run"})
    assert "Boss" in with_a_boss(1, {"Teller": PPO(**SMALL), "Boss": PPO(**SMALL)}, "run").learners


def test_a_game_that_has_gained_a_behaviour_carries_on_and_trains_that_one_from_the_start(
    empty_updates, caplog
):
    class Wide(Teller):
        discrete_branches = (3,)

    played(1, out="one")
    with_a_boss(1, out="two")
    for run, new in (("one", Wide(name="New")), ("two", Teller(name="New"))):
        with game(policies=run) as academy:
            academy.add(new)
            learners = play(academy, 1).learners
        assert same_weights(learners["Teller"], sandlot.load(run, "Teller")) and "New" in learners
        assert f"{run} has no policy for New, which starts untrained" in caplog.text
    with (
        pytest.raises(SettingsError, match="does not fit Teller"),
        Academy(policies="one", trainer=PPO(**SMALL)) as academy,
    ):
        academy.add(Wide())
        academy.step()


def test_the_trainers_mapping_can_give_an_inference_behaviour_its_policy():
    class Playing(Teller):
        behavior_type = "inference"

    policy = sandlot.load(played(1, out="run").path)
    with game({"Teller": PPO(**SMALL), "Boss": "run"}, "run") as academy:
        boss = academy.add(Playing(name="Boss"))
        for _ in range(8):
            academy.step()
            number = boss.number
            academy.step()
            assert academy.returns["Boss"][-1] == (policy.predict([number]) == (number > 0))
    assert list(academy.trainer.learners) == ["Teller"]


@pytest.mark.parametrize(
    ("clock", "by", "target"), [(1, "decision", 21), (1, "time", 17.58), (2, "time", 13.62882)]
)
def test_a_world_is_discounted_by_decisions_by_ticks_or_by_its_clock(empty_updates, clock, by, target):
    class Slow(Agent):
        discrete_branches = (2,)
        decision_period = 3

        def collect_observations(self, sensor):
            sensor.add(20.0)

        def on_action_received(self, action):
            self.add_reward(1)

    class Ticking(Arena):
        slow = Agents(Slow)

    class Clocked(Ticking):
        time: float

        def on_tick(self):
            self.time += clock

    trainer = Trainer(PPO(**SMALL, discount=0.9, discount_by=by))
    with Academy(Ticking if clock == 1 else Clocked, compiled=False, trainer=trainer) as academy:
        (batch,) = play(academy, 4)._trainees["Slow"].experience.take(1)
    saved = sandlot.load(trainer.path)
    critic = SimpleNamespace(value=lambda obs: obs["obs"][:, 0])
    _, returns = saved.algorithm.targets(critic, batch.padded(saved.spec, 1), np.ones(1, bool))
    assert returns.tolist() == pytest.approx([target], abs=1e-4)


def test_reward_before_the_first_decision_is_only_reported_and_after_the_last_is_learnt_from():
    class Fined(Teller):
        decision_period = 3

        def on_episode_begin(self):
            self.number = 0.0
            self.add_reward(5)

        def on_action_received(self, action):
            if self.step_count == 2:
                self.end_episode()
                self.add_reward(-1)

    with Academy(trainer=PPO(**SMALL)) as academy:
        fined = academy.add(Fined())
        play(academy, 2)
        fined.add_reward(100)  # after the ending's tick, so it comes before the next first decision
        (batch,) = play(academy, 2)._trainees["Teller"].experience.take(2)
    assert batch.reward.tolist() == [-1, -1] and list(academy.returns["Teller"]) == [4, 104]
    assert metrics(academy.trainer)[-1]["return"] == 54


def test_each_agent_keeps_its_own_mask_where_decisions_take_several_batches():
    class Cornered(Teller):
        def collect_action_masks(self, mask):
            mask.forbid(0, int(self.number <= 0))  # leaves only the choice that pays

    with Academy(trainer=Trainer(PPO(**SMALL), steps=300)) as academy:
        for _ in range(40):
            academy.add(Cornered())
            academy.step()
    assert set(academy.returns["Teller"]) == {1} and not academy.trainer.learning


def test_each_behaviour_learns_or_keeps_its_own_driver(caplog):
    algorithm = {"Teller": PPO(**SMALL), "Late": PPO(**SMALL), "Scripted": "heuristic", "Typo": PPO()}
    with game(algorithm, {"Other": "heuristic"}) as academy:
        play(academy, 10)
        for name in ("Late", "Scripted", "Other"):
            academy.add(Teller(name=name))
        trainer = play(academy, 10)
    assert list(trainer.learners) == ["Teller", "Late"]
    assert set(academy.returns["Scripted"]) == set(academy.returns["Other"]) == {1}
    assert same_weights(sandlot.load(trainer.path, "Late"), trainer.learners["Late"])
    assert "never saw the behaviour 'Typo'" in caplog.text and "Late made too few decisions" in caplog.text


@pytest.mark.parametrize("frames", [8, 100])
def test_an_error_in_the_background_surfaces_once_and_spares_the_policy(frames):
    academy = game(pay=1e35)
    with pytest.raises(NonFiniteError, match="in update 1"):
        play(academy, frames)
        assert frames == 8, "a frame should have raised it"
        academy.close()
    academy.close()
    assert status(academy.trainer) == "failed"
    assert sandlot.load(academy.trainer.path).predict([0.5]) in (0, 1)


def test_a_game_that_crashes_without_closing_loses_nothing():
    script = "from test_live import *\nplay(game(out='run'), 17)\n1 / 0"
    path = os.pathsep.join(map(str, Path(__file__).parents[:2]))
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": path}, capture_output=True
    )
    assert done.stderr.decode().rstrip().endswith("division by zero")
    assert same_weights(sandlot.load("run"), played(17).learners["Teller"])


def test_wrong_uses_are_refused_and_an_unused_trainer_writes_nothing(here):
    with pytest.raises(SettingsError, match="save_every"):
        Trainer(save_every=0)
    Academy(trainer=Trainer()).close()
    assert os.listdir(here) == []
    academy = Academy(trainer=played(1))
    academy.add(Teller())
    with pytest.raises(SettingsError, match="serves one Academy"):
        academy.step()


def test_the_pygame_enemies_learn_to_hunt_within_a_minute_of_play(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    chase = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "chase.py"))
    academy = Academy(trainer=Trainer(chase["ALGORITHM"]))
    chase["run"](academy, bot=True, frames=3600)
    untrained = Learner(PPO(), academy.trainer.learners["Enemy"].spec).actor(sample=True)
    before, after = (
        chase["run"](Academy(policies=policy), bot=True, frames=900).bites
        for policy in (untrained, academy.trainer.path)
    )
    assert before <= 5 and after >= 30


def test_the_example_in_the_docs_learns():
    page = (Path(__file__).parents[2] / "docs" / "games.md").read_text(encoding="utf-8")
    exec(page.split("```python\n")[1].split("```")[0], {})
    assert np.sign(sandlot.load("runs/enemy").predict([[-0.5], [0.5]])[:, 0]).tolist() == [1, -1]
