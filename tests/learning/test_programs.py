import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache
from probes import SPEC

from sandlot.learning import programs
from sandlot.learning.devices import choose_device, compiler_options
from sandlot.learning.learner import Learner
from sandlot.learning.ppo import PPO
from sandlot.learning.programs import Program


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SANDLOT_CACHE", str(tmp_path))
    return tmp_path / "programs"


def run(function, identity=None, x=(1, 2)):
    return Program(function, choose_device("cpu", 0), identity)(None, np.float32(x))["y"].tolist()


def double(x):
    return {"y": 2 * x}


def triple(x):
    return {"y": 3 * x}


def test_a_known_program_is_not_traced_again_unless_its_shape_identity_or_source_changes(monkeypatch):
    assert run(double, "same") == [2, 4]
    assert run(triple, "same") == [2, 4]
    assert run(triple, "same", x=[1]) == [3]
    assert run(triple, "other") == [3, 6]
    monkeypatch.setattr(programs, "_SOURCE", "edited")
    assert run(triple, "same") == [3, 6]


def test_other_code_is_traced_each_time_but_compiled_once(monkeypatch):
    assert run(double) == [2, 4]
    assert run(triple) == [3, 6]
    monkeypatch.delattr(jax.stages.Lowered, "compile")
    assert run(double) == [2, 4]


def test_a_users_algorithm_never_runs_stale_code():
    for constant in (0.25, 0.5):

        class Constant(PPO):
            def predict(self, model, obs, mask, constant=constant):
                continuous, discrete = super().predict(model, obs, mask)
                return 0 * continuous + constant, discrete

        assert Learner(Constant(hidden=()), SPEC).predict([0.0])["continuous"] == constant


def test_xla_knows_our_compiler_options_and_one_that_it_drops_is_done_without(monkeypatch):
    jax.jit(double).lower(1.0).compile(compiler_options(choose_device("cpu", 0)))
    monkeypatch.setattr(programs, "compiler_options", lambda _: {"xla_no_such_option": True})
    assert run(double) == [2, 4]


def test_a_damaged_cache_is_rebuilt(cache):
    run(double, "same")
    for file in cache.iterdir():
        file.write_bytes(file.read_bytes()[:-5])
    assert run(double, "same") == [2, 4]
    assert run(triple, "same") == [2, 4]


def test_a_cache_that_cannot_be_written_is_done_without(cache):
    cache.write_text("a file where the folder should be")
    assert run(double, "same") == [2, 4]


def test_a_cache_that_the_user_gave_jax_is_used_instead(cache, tmp_path):
    before = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "theirs"))
    try:
        assert run(double, "same") == [2, 4]
    finally:
        jax.config.update("jax_compilation_cache_dir", before)
        reset_cache()
    assert not cache.exists()


def test_programs_that_differ_only_in_an_unused_argument_are_kept_apart():
    one = np.float32([1])
    for arguments in ({"x": one}, {"x": one, "z": one}):
        program = Program(lambda arguments: {"y": 2 * arguments["x"]}, choose_device("cpu", 0))
        assert program(None, arguments)["y"].tolist() == [2]
