import re
import runpy
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pygame
import pytest
from PIL import Image, ImageSequence

import sandlot
from sandlot import Academy, Agent, Agents, Arena, BehaviorSpec, DemoWriter, keyboard, parameter, read_demo
from sandlot.cli.main import main
from sandlot.core.demo_file import DemoError
from sandlot.core.errors import SettingsError, SpaceError, WorldError
from sandlot.simulation.window import NoWindowError, Window


class Echo(Agent):
    """Its action equals its observation. Episodes take 4 ticks, and every second one is interrupted."""

    continuous_actions = 1
    discrete_branches = (3,)
    ticks_per_second = 200
    pay: float = parameter(1.0)
    number: float
    choice: int

    def on_episode_begin(self):
        self.roll()

    def roll(self):
        self.number, self.choice = self.rng.uniform(-1, 1), self.rng.integers(3)

    def collect_observations(self, sensor):
        sensor.add(self.number, self.choice)

    def collect_action_masks(self, mask):
        mask.forbid(0, (self.choice + 1) % 3)

    def heuristic(self, action):
        action.continuous[0], action.discrete[0] = self.number, self.choice

    def on_action_received(self, action):
        self.add_reward(self.pay * action.continuous[0])
        self.roll()
        if self.step_count == 4:
            self.interrupt_episode() if self.completed_episodes % 2 else self.end_episode()

    def draw(self, canvas):
        canvas.circle(self.number, self.rng.random(), 0.2, "red")


class Player(Agent):
    discrete_branches = (3,)
    decision_period = 0

    def collect_observations(self, sensor):
        sensor.add(self.arena.total)

    def heuristic(self, action):
        action.discrete[0] = keyboard.wait("0", "1", "2") if keyboard.active else 1

    def on_action_received(self, action):
        self.arena.total += action.discrete[0]
        if self.arena.total >= 6:
            self.add_reward(1.0)
            self.arena.end_episode(winner=self.team)
        else:
            self.arena.players[1 - self.index].request_decision()


class RaceToSix(Arena):
    max_step = 20
    ticks_per_second = 25
    players = Agents(Player, 2, team=(0, 1))
    total: int

    def on_episode_begin(self):
        self.total = 0
        self.players[0].request_decision()

    def draw(self, canvas):
        canvas.fill((10 * self.total, 0, 0))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


@pytest.fixture
def no_screen(monkeypatch):
    pygame.display.quit()
    monkeypatch.setenv("SDL_VIDEODRIVER", "absent")


@pytest.fixture
def typing(monkeypatch):
    """A slow typist, who strikes a key at every tenth frame."""

    def start(*names):
        show, pending = Window.show, [each for name in names for each in [None] * 9 + [name]]

        def show_and_type(window, frame, fps):
            if pending and (name := pending.pop(0)):
                for kind in (pygame.KEYDOWN, pygame.KEYUP):
                    pygame.event.post(pygame.Event(kind, key=pygame.key.key_code(name)))
            return show(window, frame)

        monkeypatch.setattr(Window, "show", show_and_type)

    return start


@pytest.fixture(scope="module")
def race_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "race"
    return sandlot.train(RaceToSix, steps=300, seed=0, out=out, compiled=False, copies=4)


def frames(path):
    with Image.open(path) as image:
        return [
            (np.array(each.convert("RGB")), each.info["duration"]) for each in ImageSequence.Iterator(image)
        ]


def by_play():
    sandlot.play(Echo, record="echo.rec", episodes=3, headless=True)


def by_academy():
    with Academy(Echo, compiled=False) as academy, DemoWriter("echo.rec") as writer:
        academy.agents[0].add_writer(writer)
        for _ in range(12):
            academy.step()


@pytest.mark.parametrize("record", [by_play, by_academy])
def test_each_recorded_action_is_paired_with_the_observation_that_it_answered(record):
    record()
    demo = read_demo("echo.rec")
    (obs,), decided = demo.observations, demo.decided
    assert demo.episodes == [slice(0, 5), slice(5, 10), slice(10, 15)]
    assert np.flatnonzero(demo.terminated).tolist() == [4, 14] and np.flatnonzero(
        demo.truncated
    ).tolist() == [9]
    assert (np.hstack(demo.actions).astype(np.float32)[decided] == obs[decided]).all()
    assert (demo.masks == (np.arange(3) != (obs[:, 1:] + 1) % 3)).all()
    assert (demo.rewards[1:] == demo.actions.continuous[:-1, 0]).all()
    demo.check_fit(BehaviorSpec.of(2, 1, (3,)))
    with pytest.raises(SpaceError):
        demo.check_fit(BehaviorSpec.of(1, 0, (3,)))


def test_speed_changes_the_pace_and_nothing_else():
    seconds, demos = [], []
    for speed in (1, 20):
        start = time.monotonic()
        sandlot.play(Echo, record=f"{speed}.rec", episodes=2, speed=speed, size=50, seed=3)
        seconds.append(time.monotonic() - start)
        demos.append(read_demo(f"{speed}.rec"))
    assert seconds[0] > 0.9  # half a second after each episode
    assert np.array_equal(demos[0].observations, demos[1].observations) and len(demos[0]) == 10
    slow, fast = (sandlot.watch(Echo, out=f"{n}.gif", episodes=9, speed=n, size=50, seed=3) for n in (1, 20))
    assert slow.returns == fast.returns and slow.returns["Echo"][:2] == pytest.approx(demos[0].returns)
    assert len(frames("1.gif")) > len(frames("20.gif"))


def test_a_gif_shows_the_start_each_move_and_the_final_state_which_it_holds():
    showing = sandlot.watch(RaceToSix, out="race.gif", episodes=2, size=10)
    assert (showing.episodes, showing.ticks, showing.returns) == (2, 12, {"Player": [0, 1, 0, 1]})
    episode = [(10 * total, 540 if total == 6 else 40) for total in range(7)]
    assert [(frame[0, 0, 0], delay) for frame, delay in frames("race.gif")] == 2 * episode


def test_with_no_screen_watch_writes_a_new_gif_of_bounded_length(no_screen, caplog):
    paths = [sandlot.watch(RaceToSix, size=10).path.name for _ in range(2)]
    assert paths == ["RaceToSix-1.gif", "RaceToSix-2.gif"] and "no screen" in caplog.text
    assert sum(delay for _, delay in frames(paths[0])) == pytest.approx(20_000, abs=600)
    showing = sandlot.watch(RaceToSix, size=10, episodes="1M")
    assert sum(delay for _, delay in frames(showing.path)) == pytest.approx(120_000, abs=20)
    assert "stops at 120 seconds" in caplog.text


def test_a_window_runs_until_it_is_closed(typing):
    typing("a", "escape")
    showing = sandlot.watch(RaceToSix, size=10, speed=2)
    assert (showing.episodes, showing.path) == (2, None)


def test_a_game_of_turns_waits_for_the_chosen_players_keys_and_closing_keeps_all(typing):
    typing("2", "x", "2", "0", "escape")
    showing = sandlot.play(RaceToSix, agent="players_1", record="race.rec", size=10)
    demo = read_demo("race.rec")
    assert showing.returns == {"Player": [1.0]} and demo.episodes == [slice(0, 3), slice(3, 4)]
    assert demo.observations[0][:, 0].tolist() == [1, 4, 6, 1]  # the script adds 1 at each of its turns
    assert demo.actions.discrete[demo.decided, 0].tolist() == [2, 2, 0]


def test_a_runs_policy_is_watched_and_plays_the_opponent(race_run, monkeypatch):
    def first_player_only(player, action):
        assert player.index == 0
        action.discrete[0] = 1

    monkeypatch.setattr(Player, "heuristic", first_player_only)

    def reply(total):
        return int(race_run.learner.predict([total]))

    sandlot.watch(race_run.path, out="race.gif", ticks=1, size=10)
    assert frames("race.gif")[-1][0][0, 0, 0] == 10 * reply(0)
    sandlot.play(RaceToSix, run=race_run.path, record="race.rec", episodes=1, headless=True)
    totals = read_demo("race.rec").observations[0][:-1, 0]
    assert len(totals) > 1 and totals[1:].tolist() == [total + 1 + reply(total + 1) for total in totals[:-1]]


def test_agents_that_decide_together_keep_their_own_actions():
    class Trio(Arena):
        singers = Agents(Echo, 3)

    watched = sandlot.watch(Trio, out="trio.gif", episodes=2, size=10).returns["Echo"]
    played = sandlot.play(Trio, agent="singers_1", episodes=2, headless=True).returns["Echo"]
    assert played == watched[1::3]


def test_the_player_goes_on_with_whoever_is_born_in_its_slot_and_draws_ticks_between_decisions():
    class Mayfly(Endless):
        decision_period = 2

        def on_action_received(self, action):
            self.add_reward(1.0)
            if self.index == 1 and self.step_count == 3:
                self.despawn()

        def draw(self, canvas):
            canvas.fill((self.arena.time, 0, 0))

    class Pond(Arena):
        flies = Agents(Mayfly, 2)

        def on_tick(self):
            if not self.flies.full:
                self.flies.spawn()

    sandlot.play(Pond, agent="flies_1", record="flies.rec", episodes=3, headless=True)
    assert read_demo("flies.rec").returns.tolist() == [3, 3, 3]
    sandlot.watch(Pond, out="pond.gif", ticks=4, size=4)
    assert [frame[0, 0, 0] for frame, _ in frames("pond.gif")] == [1, 2, 3, 4]


def test_a_gymnasium_run_is_watched_through_its_own_render(empty_updates):
    run = sandlot.train("gym:CartPole-v1", steps=100, seed=0, out="run", copies=2)
    showing = sandlot.watch(run.path, out="pole.gif", episodes=1, size=150)
    assert showing.returns == {"agent": [showing.ticks]}
    pictures = frames("pole.gif")
    assert len(pictures) > 1 and pictures[0][0].shape == (100, 150, 3)
    # A maker with no name to be imported by is asked for pictures too.
    unnamed = sandlot.watch(run, target=partial(gymnasium.make, "CartPole-v1"), out="b.gif", ticks=2, size=9)
    assert unnamed.ticks == 2


def test_a_recording_with_a_limit_needs_no_screen(no_screen, caplog):
    assert sandlot.play(RaceToSix, record="race.rec", episodes=2).episodes == 2
    assert "nobody at the keys" in caplog.text
    with pytest.raises(NoWindowError, match="--record and --episodes"):
        sandlot.play(RaceToSix, record="other.rec")
    with pytest.raises(DemoError, match="exists"):
        sandlot.play(RaceToSix, record="race.rec", episodes=1)
    assert len(read_demo("race.rec").returns) == 2


class Bare(Agent):
    continuous_actions = 1


class Endless(Bare):
    def heuristic(self, action):
        action.continuous[0] = 5.0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sandlot.watch(Bare), WorldError, "Bare does not draw itself"),
        (lambda: sandlot.play(Endless), WorldError, "Endless does not draw itself"),
        (lambda: sandlot.play(Bare), WorldError, "Bare has no heuristic"),
        (lambda: sandlot.play(RaceToSix, agent="player_1"), SettingsError, "Did you mean 'players_1'"),
        (lambda: sandlot.play(Echo, headless=True), SettingsError, "never stop"),
        (lambda: sandlot.play("gym:CartPole-v1"), SettingsError, "no heuristic"),
        (lambda: sandlot.watch("gym:CartPole-v1"), SettingsError, "no heuristic"),
        (lambda: sandlot.watch("runs/none"), sandlot.SandlotError, "no run"),
        (lambda: sandlot.watch("rollr"), SettingsError, "Did you mean 'roller'"),
        (lambda: sandlot.watch(Echo, speed=0), SettingsError, "speed"),
    ],
)
def test_misuse_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_unseen_episode_that_never_ends_is_given_up_and_its_clipped_actions_kept(monkeypatch):
    monkeypatch.setattr("sandlot.training.play.MAX_STEPS", 50)
    with pytest.raises(WorldError, match="no episode in 50 steps"):
        sandlot.play(Endless, record="long.rec", episodes=1, headless=True)
    assert read_demo("long.rec").actions.continuous.tolist() == [[1.0]] * 50


def test_the_commands(capsys):
    echo = f"{__file__}:Echo"
    assert (
        main(["play", echo, "--record", "a.rec", "--episodes", "2", "--headless", "--set", "world.pay=0"])
        == 0
    )
    assert (
        capsys.readouterr().out == "Finished 2 episodes in 8 ticks.\n  Echo: mean return 0\nSaved in a.rec\n"
    )
    assert main(["watch", echo, "--out", "a.gif", "--ticks", "3", "--size", "20"]) == 0
    assert frames("a.gif")[0][0].shape == (20, 20, 3)
    assert main(["watch", echo, "--set", "pay=0"]) == 1
    assert "--set world.pay=" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_a_killed_recording_keeps_its_finished_episodes(tmp_path, name, caplog):
    path = tmp_path / "echo.rec"
    command = [
        "-m",
        "sandlot",
        "play",
        f"{__file__}:Echo",
        "--headless",
        "--episodes",
        "1b",
        "--record",
        path,
    ]
    with subprocess.Popen([sys.executable, *command]) as process:
        while process.poll() is None and not (path.exists() and path.stat().st_size > 30_000):
            time.sleep(0.01)
        process.send_signal(getattr(signal, name))
    demo = read_demo(path)
    assert ("cut short" in caplog.text) == (name == "SIGKILL")
    count = len(demo.returns)
    assert count > 10
    assert demo.returns == pytest.approx(sandlot.play(Echo, episodes=count, headless=True).returns["Echo"])


@pytest.mark.parametrize(
    ("page", "printed"),
    [("drawing", r"\{'Catcher': \[1.0, 1.0, 1.0\]\}\n"), ("demonstrations", r"\d\d \(400, 2\) \(400, 2\)\n")],
)
def test_the_examples_in_the_docs_run(page, printed, capsys):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text(encoding="utf-8")
    Path("example.py").write_text(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1])
    runpy.run_path("example.py", run_name="__main__")
    assert re.fullmatch(printed, capsys.readouterr().out)
