"""Trainer files and flags: what each key becomes, and what is said about the others."""

import re
from pathlib import Path, PureWindowsPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandlot import PPO, SAC
from sandlot.cli import learn as command
from sandlot.core.errors import SettingsError
from sandlot.learning.registry import algorithm_from
from sandlot.training.mlagents.gaps import find_gaps
from sandlot.training.mlagents.names import Names
from sandlot.training.mlagents.reading import TrainerFile
from sandlot.training.mlagents.translation import algorithm_settings, run_settings
from sandlot.training.settings import RunSettings
from sandlot.training.settings_file import to_yaml
from sandlot.training.timetable import Timetable


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text):
        Path("t.yaml").write_text(text, encoding="utf-8")
        return TrainerFile(Path("t.yaml"))

    return read


def algorithm(file, name="A"):
    return algorithm_from(algorithm_settings(file.options.trainer_for(name)))


def gaps(file):
    with file.blame():
        return {".".join(map(str, gap.key)): gap.serious for gap in find_gaps(file)}


def test_ppos_keys_reach_the_algorithm(read):
    file = read("""
behaviors:
  A:
    hyperparameters: {batch_size: 16, buffer_size: 96, learning_rate: 2e-4, beta: 0.02, epsilon: 0.3,
                      lambd: 0.9, num_epoch: 5, shared_critic: yes}
    network_settings:
      {normalize: True, hidden_units: 24, num_layers: 3, vis_encode_type: resnet,
       goal_conditioning_type: none, memory: {memory_size: 20, sequence_length: 8}}
    reward_signals: {extrinsic: {gamma: 0.8}}
    time_horizon: 7
    max_steps: 5e5
""")
    ppo = algorithm(file)
    assert isinstance(ppo, PPO)
    assert (ppo.minibatch_size, ppo.rollout_steps, ppo.passes, ppo.horizon) == (16, 96, 5, 7)
    assert (ppo.gae_lambda, ppo.discount, ppo.shared_critic) == (0.9, 0.8, True)
    assert (ppo.hidden, ppo.normalize_observations) == ((24, 24, 24), True)
    assert (ppo.memory_size, ppo.sequence_length) == (20, 8)
    assert (ppo.encoder.images, ppo.encoder.goal) == ("residual", "flat")
    assert run_settings(file.options)["budgets"] == {"A": 500_000}
    timetable = Timetable(ppo, 100)
    assert timetable.at(0) == pytest.approx({"lr": 2e-4, "entropy_weight": 0.02, "clip_range": 0.3})
    assert timetable.at(100) == pytest.approx({"lr": 1e-10, "entropy_weight": 1e-5, "clip_range": 0.1})
    assert not gaps(file)


@pytest.mark.parametrize("ratio", [10, 1, 2.5, 0.25])
def test_sacs_keys_reach_the_algorithm(read, ratio):
    sac = algorithm(
        read(f"""
behaviors:
  A:
    trainer_type: sac
    hyperparameters: {{buffer_size: 900, buffer_init_steps: 300, tau: 0.25, init_entcoef: 0.5,
                      steps_per_update: {ratio}}}
    reward_signals: {{extrinsic: {{strength: 2}}}}
""")
    )
    assert isinstance(sac, SAC)
    assert (sac.replay_size, sac.warmup_steps, sac.minibatch_size, sac.target_decay) == (900, 300, 128, 0.75)
    assert (sac.initial_entropy_weight, sac.schedule.sched) == (0.25, "constant")
    assert sac.update_every / sac.gradient_steps == ratio


def test_defaults_are_filled_in_before_they_are_inherited(read):
    constant = "hyperparameters: {learning_rate_schedule: constant}"
    assert algorithm(read(f"behaviors: {{A: {{{constant}}}}}")).clip_schedule.sched == "constant"
    file = read(f"""
default_settings:
  hyperparameters: {{batch_size: 32, beta: 0.1}}
  network_settings: {{hidden_units: 10}}
behaviors:
  A: {{{constant}, network_settings: {{num_layers: 1}}}}
  B: {{trainer_type: sac}}
  2048:
""")
    assert (algorithm(file).clip_schedule.sched, algorithm(file).hidden) == ("linear", (10,))
    assert (algorithm(file, "B").minibatch_size, algorithm(file, "B").replay_size) == (32, 50_000)
    assert algorithm(file, "2048") == algorithm(file, "unnamed")
    assert algorithm(file, "unnamed").entropy_weight == 0.1


def test_samplers_become_the_worlds_parameters_and_the_written_file_reads_the_same(read):
    file = read("""
behaviors: {A: {even_checkpoints: true, keep_checkpoints: 4, max_steps: 1000}}
environment_parameters:
  a: 1.500
  b: {sampler_type: uniform, sampler_parameters: {max_value: 3, seed: 7}}
  c: {sampler_type: gaussian, sampler_parameters: {st_dev: 2}}
  d: {sampler_type: multirangeuniform, sampler_parameters: {intervals: [[1, 2], [4, 5]]}}
""")
    assert run_settings(file.options)["world"] == {
        "a": 1.5,
        "b": {"uniform": [0, 3], "seed": 7},
        "c": {"gaussian": [1, 2]},
        "d": {"ranges": [[1, 2], [4, 5]]},
    }
    assert file.options.behaviors["A"].steps_between_checkpoints == 250
    again = read(to_yaml(file.options.written_out()))
    assert again.options.written_out() == file.options.written_out()
    assert not gaps(again)


def test_keys_without_their_effect_are_named(read):
    file = read("""
behaviors:
  A:
    trainer_type: poca
    framework: pytorch
    threaded: true
    network_settings: {vis_encoder_type: simple}
    reward_signals: {extrinsic: , rnd: , gail: {demo_path: a.demo}, curiosity: {encoding_size: 64}}
    behavioral_cloning: {demo_path: a.demo}
    self_play: {}
environment_parameters:
  wall:
    curriculum:
      - {name: low, value: 1, completion_criteria: {behavior: A}}
      - {name: high, value: 2}
engine_settings: {no_graphics: true}
""")
    serious = ["trainer_type", "self_play", "behavioral_cloning"]
    serious += [f"reward_signals.{name}" for name in ("rnd", "gail", "curiosity")]
    assert gaps(file) == {
        **{f"behaviors.A.{key}": True for key in serious},
        **{
            f"behaviors.A.{key}": False
            for key in ("framework", "threaded", "network_settings.vis_encoder_type")
        },
        "environment_parameters.wall.curriculum": True,
        "engine_settings.no_graphics": False,
    }
    assert any(gap.describe(file).startswith("t.yaml, line 10: behaviors.A.self") for gap in find_gaps(file))
    assert run_settings(file.options)["world"] == {"wall": 1}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            "hyperparameters:\n      learnig_rate: 1",
            "line 4: behaviors.A.hyper.*Did you mean 'learning_rate'",
        ),
        ("network_settings:\n      hiden_units: 1", "line 4: .*Did you mean 'hidden_units'"),
        ("self_play:\n      windows: 1", "line 4: .*Did you mean 'window'"),
        ("hyperparameters:\n      tau: 0.1", "line 4: .*It is for sac, but trainer_type is ppo"),
        ("trainer_type: ppo\n    batch_size: 4", "line 4: .*belongs under hyperparameters"),
        ("trainer_type: a2c", "line 3: .*'ppo', 'sac' or 'poca'"),
        ("max_steps: 1.5", "line 3: behaviors.A.max_steps"),
        ("hyperparameters: 3", "line 3: behaviors.A.hyperparameters"),
        ("network_settings: {memory: {memory_size: 5}}", "line 3: .*multiple of 2"),
        ("network_settings: {memory: {sequence_length: 2000}}", "line 3: .*more than batch_size"),
        ("reward_signals: {extrinsic: {gamma: 1.5}}", "line 3: .*extrinsic.gamma"),
        ("reward_signals: {gail: {}}", "line 3: .*gail.demo_path"),
        ("reward_signals: {gail: {demo_path: x}}", "line 3: .*gail is unsupported, .* no reward"),
        ("reward_signals: {extrinsic: {strength: 0}}", "line 3: .*no reward"),
        ("trainer: ppo", "line 3: .*upgrade_config"),
        ("{}\nenvironment_parameters:\n  mass: heavy", "line 5: environment_parameters.mass: "),
        (
            "{}\nenvironment_parameters:\n  m:\n    sampler_type: uniform\n"
            "    sampler_parameters: {min_value: 2}",
            "line 7: .*above max_value",
        ),
        (
            "{}\nenvironment_parameters:\n  m:\n    curriculum: [{name: a, value: 1}, {name: b, value: 2}]",
            "line 6: .*needs completion_criteria",
        ),
        ("{}\nenv_settings:\n  num_envs: 2", "line 5: .*only one editor"),
        ("{}\nbehaviours: {}", "line 4: .*Did you mean 'behaviors'"),
    ],
)
def test_a_mistake_is_refused_with_its_line(read, lines, message):
    with pytest.raises(SettingsError, match=f"t.yaml, {message}"):
        gaps(read(f"behaviors:\n  A:\n    {lines}\n"))


def test_flags_are_read_as_argparse_does_and_win_over_the_file(read, monkeypatch):
    read("""
behaviors: {A: }
env_settings: {seed: 1, num_areas: 3, max_lifetime_restarts: -1}
checkpoint_settings: {resume: true, run_id: 7}
""")
    calls = []
    monkeypatch.setattr("sandlot.training.mlagents.learn.learn", lambda file, *_: calls.append(file.options))
    line = "--se=2 t.yaml --env game --time-s 5 --no-graphics-m --init old --determ --env-args --seed 9 -x"
    assert command.main(line.split()) == command.main(["--load", "--force"]) == 0
    first, second = calls
    unity, run = RunSettings(**run_settings(first)).unity, first.checkpoint_settings
    assert (first.env_settings.seed, unity.args) == (2, ("--seed", "9", "-x"))
    assert (unity.time_scale, unity.graphics, unity.areas, unity.max_restarts) == (5, "first", 3, None)
    assert (run.folder, run.donor, run.resume) == (Path("results/7"), Path("results/old"), False)
    assert first.behaviors["A"].network_settings.deterministic
    assert second.checkpoint_settings.resume and not second.checkpoint_settings.force
    assert second.trainer_for("any").max_steps == 500_000


def test_unitys_sample_files_are_understood(unity_samples):
    files, serious = sorted(unity_samples.glob("configs/*/*.yaml")), set()
    for path in files:
        file, name = TrainerFile(path), f"{path.parent.name}/{path.stem}"
        RunSettings(**run_settings(file.options))
        for behavior, trainer in file.options.behaviors.items():
            assert algorithm(file, behavior).minibatch_size == trainer.hyperparameters.batch_size
        if name == "imitation/Crawler":
            with pytest.raises(SettingsError, match="gail is unsupported"):
                gaps(file)
        elif gaps(file):
            serious.add(name)
    assert len(files) >= 20
    assert serious == {
        *("imitation/Pyramids", "poca/PushBlockCollab", "poca/SoccerTwos"),
        *("ppo/Pyramids", "ppo/WallJump_curriculum"),
    }


AWKWARD = ["../x", "..", ".", "", "/etc/x", "C:\\x", "a\\..\\b", "CON", "nul.txt", "Com1", "a\0b", "x" * 5000]
AWKWARD += ["Ball", "ball", "BALL", "Ball.onnx", "Ball.", "Ball ", "run_logs", "Checkpoints", "é", "e\u0301"]


@given(st.lists(st.sampled_from(AWKWARD) | st.text(max_size=6), unique=True, max_size=12))
def test_any_names_get_files_of_their_own_inside_the_folder(behaviors):
    names = Names()
    stems = [names[behavior] for behavior in behaviors]
    assert stems == [names[behavior] for behavior in behaviors]
    files = [*stems, *(f"{stem}.onnx" for stem in stems), "run_logs", "checkpoints"]
    assert len({file.lower() for file in files}) == len(files)
    for stem in stems:
        assert (
            PureWindowsPath(stem).parts == (stem,) and stem == stem.strip(". ") and len(stem.encode()) < 200
        )
        assert not re.search(r'[\x00-\x1f<>:"/\\|?*]|^(con|nul|com1)(\.|$)', stem, re.IGNORECASE)


def test_ordinary_names_stay_as_they_are():
    names = ["3DBall", "My Behavior", "Zoë", "v1.2", "猫", "Console"]
    assert [Names()[name] for name in names] == names
