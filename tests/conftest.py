import os

import pytest
import torch
from hypothesis import settings

from fktke_flwr.files import CACHE_VARIABLE
from fktke_flwr.models.backbone import Backbone
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.models.hardware import Hardware
from tests.support import TINY, TINY_OPTIONS, copy_client, fktke, write_small_federation

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA GPU")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ[CACHE_VARIABLE] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def tiny():
    return Backbone(find_checkpoint(TINY), Hardware())


@pytest.fixture(scope="session")
def shared_federation(tmp_path_factory):
    return write_small_federation(tmp_path_factory.mktemp("federation"))


@pytest.fixture
def federation(tmp_path):
    """A federation that the test may change."""
    return write_small_federation(tmp_path / "federation")


@pytest.fixture(scope="session")
def finished(shared_federation, tmp_path_factory):
    """A real `fktke run` on two actors: its folder, and what it printed."""
    out = tmp_path_factory.mktemp("run")
    return out, fktke("run", shared_federation, "--out", out, *TINY_OPTIONS, "--set=actors=2")


@pytest.fixture(scope="session")
def run(finished):
    return finished[0]


@pytest.fixture
def client(run, tmp_path):
    """A copy of one client's folder, which the test may change."""
    return copy_client(run, "east", tmp_path)
