import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, and every core has a worker
gc.set_threshold(200_000)  # tracing and compiling make objects by the million, and hardly any garbage
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep compiled code out of the user's cache, unless a cache was asked for. Workers share theirs."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("SANDLOT_CACHE", str(base / "cache"))


@pytest.fixture(scope="module", autouse=True)
def older_objects_left_alone():
    """Compilers keep millions of objects for good, and every full collection would go through them all."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_interrupts():
    """A shell starts a background job with Ctrl-C ignored, and the tests would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def unity_samples():
    """Files from the ML-Agents project, which are not ours to ship."""
    folder = Path(os.environ.get("UNITY_SAMPLES", Path(__file__).parents[2] / "shared" / "unity"))
    if not folder.is_dir():
        pytest.skip("Unity's sample configs, demos and models are absent; UNITY_SAMPLES names their folder.")
    return folder


@pytest.fixture
def empty_updates(monkeypatch):
    """Updates happen but do nothing, which saves compiling them where a test looks at no weights."""
    monkeypatch.setattr("sandlot.Learner.learn", lambda *_, **values: {})
    monkeypatch.setattr("sandlot.Learner.prepare_update", lambda *_: lambda: None)
