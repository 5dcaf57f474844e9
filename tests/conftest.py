import os
import signal

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep compiled code out of the user's cache, unless a cache was asked for."""
    os.environ.setdefault("SANDLOT_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_interrupts():
    """A shell starts a background job with Ctrl-C ignored, and the tests would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
