import json
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

import sandlot
from sandlot.core.errors import SettingsError
from sandlot.learning.optimizer_field import OPTIMIZERS
from sandlot.learning.registry import algorithm_from, describe
from sandlot.training.schema import settings_schema
from sandlot.training.settings import RunSettings, merged
from sandlot.training.settings_file import read_assignments, read_settings

PUBLISHED = Path(__file__).parents[2] / "docs" / "settings.schema.json"

GOOD = [
    *("steps=2M", "steps=1e6", "steps='1_000'", "steps=None", "device=GPU", "evaluate=off", "world="),
    *("time_limit=1H30m", "time_limit=90", "early_stopping=yes", "early_stopping.mode=MAX", "world.any=[1]"),
    *("algorithm=PPO", "algorithm.name=Ppo", "algorithm.rollout_steps=2k", "algorithm.hidden=[1k, 64]"),
    *("algorithm.optimizer=AdamW", "algorithm.optimizer.lr='3e-4'", "algorithm.optimizer.betas=[0.9, 0.99]"),
    *("algorithm.optimizer={AdamEps: {eps: 1e-8}}", "algorithm.optimizer={name: SGD, momentum: 0}"),
    *("algorithm.schedule=Cosine", "algorithm.schedule={sched: tanh, lr_noise: 0.5}"),
    *("behaviors.Wolf=heuristic", "behaviors.Wolf=runs/Wolf-1", "behaviors.Wolf.schedule.min_lr=1e-5"),
]
BAD = [
    *("stpes=1", "steps=1.5", "steps=0", "steps=1,000", "steps=2.000", "steps=true", "copies=2000000"),
    *("device=tpu", "evaluate=maybe", "time_limit=soon", "early_stopping.patient=1", "world=3"),
    *("algorithm=pp0", "algorithm.discount=1.5", "algorithm.learnig_rate=1", "algorithm.hidden=[0]"),
    *("algorithm.optimizer=adan", "algorithm.optimizer.lr=fast", "algorithm.optimizer.betas=[0.9, 1]"),
    *("algorithm.optimizer={name: sgd, eps: 1}", "algorithm.optimizer={Adam: {rate: 1}}"),
    *("algorithm.schedule=wavy", "behaviors.Wolf=3", "behaviors.Wolf.discuont=0.9"),
]


@pytest.fixture(scope="module")
def validator():
    return Draft7Validator(settings_schema())


def is_accepted(data):
    try:
        run = RunSettings(**data)
        shared = describe(algorithm_from(run.algorithm))
        for own in (own for own in run.behaviors.values() if isinstance(own, dict)):
            algorithm_from(merged(shared, own))
    except SettingsError:
        return False
    return True


def test_the_published_schema_is_current(validator):
    Draft7Validator.check_schema(validator.schema)
    published = json.loads(PUBLISHED.read_text(encoding="utf-8"))
    assert published == validator.schema, "Run: sandlot schema > docs/settings.schema.json"


@pytest.mark.parametrize("assignment", GOOD + BAD)
def test_the_schema_and_sandlot_agree(validator, assignment):
    data = read_assignments([assignment])
    assert validator.is_valid(data) == is_accepted(data) == (assignment in GOOD)


def test_settings_are_described_by_their_docstrings(validator):
    assert [
        name for name, field in validator.schema["properties"].items() if "description" not in field
    ] == []
    inherited = validator.schema["definitions"]["AdamW"]["properties"]["lr"]
    assert inherited["description"].startswith("The learning rate")


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_an_algorithm_as_it_is_saved_passes(validator, optimizer):
    assert list(validator.iter_errors({"algorithm": describe(sandlot.PPO(optimizer=optimizer))})) == []


def test_the_settings_that_a_run_saves_pass(validator, tmp_path, empty_updates):
    algorithm = sandlot.PPO(hidden=(8,), rollout_steps=32, minibatch_size=32, passes=1)
    sandlot.train(
        "gym:CartPole-v1",
        algorithm,
        steps=32,
        copies=2,
        seed=0,
        evaluate=False,
        out=tmp_path / "run",
        quiet=True,
    )
    saved = read_settings(tmp_path / "run" / "settings.yaml")
    assert saved["algorithm"]["hidden"] == [8]
    assert list(validator.iter_errors(saved)) == []
