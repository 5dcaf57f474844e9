import numpy as np
import pytest

import sandlot
from sandlot import PPO, BehaviorSpec, Learner

pytest.importorskip("onnxruntime")


@pytest.fixture(scope="session")
def lively():
    """Return a maker of learners whose actions, unlike a fresh one's, vary widely with what they observe."""

    def make(algorithm, spec, seed=0):
        learner, rng = Learner(algorithm, spec, seed), np.random.default_rng(seed)
        weights = learner.get_weights()
        for name, array in weights.items():
            if name.endswith(("bias", "mean")):
                array += 0.3 * rng.standard_normal(array.shape)
            elif name.endswith("variance") and "moments" in name:
                array *= rng.uniform(0.5, 4, array.shape)
            elif name.endswith("weight") and array.std() < 0.02 and "inputs" not in name:
                array += 0.2 * rng.standard_normal(array.shape)
        learner.set_weights(weights)
        return learner

    return make


@pytest.fixture(scope="session")
def everything(lively, tmp_path_factory):
    """A policy with both kinds of action, masks and memory, and its files by whether they are for Unity."""
    learner = lively(PPO(hidden=(16,), memory=4), BehaviorSpec.of(3, continuous=2, branches=(3, 2)))
    folder = tmp_path_factory.mktemp("everything")
    return learner, {
        unity: sandlot.export_policy(learner, folder / f"{unity}.onnx", unity=unity)
        for unity in (False, True)
    }
