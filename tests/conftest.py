import json
import os
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock
from hypothesis import settings

from fktke_flwr.files import CACHE_VARIABLE
from fktke_flwr.models.backbone import Backbone
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.runtime.collector import collect_less_often
from tests import support
from tests.support import TINY, TINY_OPTIONS, copy_client, fktke, write_small_federation

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
collect_less_often()
# Workers that each spread over all cores would only get in each other's way.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
# By default Ray's workers give way to every other process, and so starve beside other tests.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112


def pytest_collection_modifyitems(items):
    """Start with the tests that mostly wait for Flower, so that the rest fill their time."""
    items.sort(key=lambda item: "runtime" not in item.path.parts)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA GPU")


@pytest.fixture(scope="session")
def commons(tmp_path_factory, worker_id):
    """A folder that all workers share."""
    own = tmp_path_factory.getbasetemp()
    return own if worker_id == "master" else own.parent


@pytest.fixture(scope="session", autouse=True)
def _private_cache(commons):
    os.environ[CACHE_VARIABLE] = str(commons / "cache")


@pytest.fixture(scope="session")
def tiny():
    return Backbone(find_checkpoint(TINY), Hardware())


@pytest.fixture(scope="session")
def shared_federation(tmp_path_factory):
    return write_small_federation(tmp_path_factory.mktemp("federation"))


@pytest.fixture(scope="session")
def image_federation(tmp_path_factory):
    return support.write_image_federation(tmp_path_factory.mktemp("images"))


@pytest.fixture
def federation(tmp_path):
    """A federation that the test may change."""
    return write_small_federation(tmp_path / "federation")


@pytest.fixture(scope="session")
def finished(shared_federation, commons):
    """A real `fktke run` on two actors: its folder, and what it printed."""
    out, printed = commons / "run", commons / "printed.json"
    with FileLock(commons / "run.lock"):
        if not printed.exists():
            done = fktke("run", shared_federation, "--out", out, *TINY_OPTIONS, "--set=actors=2")
            printed.write_text(json.dumps({"stdout": done.stdout, "stderr": done.stderr}))
    return out, SimpleNamespace(**json.loads(printed.read_text()))


@pytest.fixture(scope="session")
def run(finished):
    return finished[0]


@pytest.fixture
def client(run, tmp_path):
    """A copy of one client's folder, which the test may change."""
    return copy_client(run, "east", tmp_path)
