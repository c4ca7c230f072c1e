import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.programs import ROOT

settings.register_profile(
    "quick",
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")

REAL_DATA = Path(os.environ.get("IODPIPE_DATA", ROOT.parent / "shared" / "data")).resolve()


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip(f"no real data in {REAL_DATA}: set IODPIPE_DATA")
    return REAL_DATA


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


def pytest_collection_modifyitems(items):
    """The workflow's tests take longest, so they start first."""
    items.sort(key=lambda item: item.path.parent.name != "workflow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")
