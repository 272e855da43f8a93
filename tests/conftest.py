import os
from pathlib import Path

import pytest
from chromium import browser  # noqa: F401
from hypothesis import HealthCheck, settings

from whyloop.traces import Store

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keep the tests out of the user's cache, and the user's cache out of the tests."""
    # Models that were downloaded stay where they are.
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(usual / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("WHYLOOP_STORE", None)
    # Tests run side by side, and a decode on several threads crawls when one of its cores is taken.
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")
