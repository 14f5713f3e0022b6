import os
import random
import shutil
from functools import cache
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
import typer
from filelock import FileLock
from hypothesis import settings

import fktke_flwr
from fktke_flwr.files import CACHE_VARIABLE
from fktke_flwr.method import release
from fktke_flwr.models.backbone import Backbone
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.processes.environment import collect_less_often
from fktke_flwr.settings import DEFAULT_MODEL
from tests import support
from tests.support import TINY, copy_client, write_small_federation

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
collect_less_often()
# Typer builds every command anew for each call, which takes longer than most of them do.
typer.main.get_command = cache(typer.main.get_command)
# Workers that each spread over all cores would only get in each other's way.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
# By default Ray's workers give way to every other process, and so starve beside other tests.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112


def pytest_collection_modifyitems(items):
    """Start with the files that wait for real processes, so that the rest fill their time."""
    first = ["real_processes", "launcher", "flower_app", "guides"]
    rank = {f"test_{name}": at for at, name in enumerate(first)}
    items.sort(key=lambda item: rank.get(item.path.stem, len(first)))


def pytest_runtest_setup(item):
    # No seed reaches a release's noise, and a test has to give the same result each time.
    release.secrets = SimpleNamespace(token_bytes=random.Random(0).randbytes)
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


@pytest.fixture(scope="session", autouse=True)
def _models_fetched_once():
    """Otherwise every load of a model would ask the hub whether it has changed."""
    for name in (TINY, DEFAULT_MODEL):
        huggingface_hub.snapshot_download(
            name, allow_patterns=["*.json", "*.txt", "model.safetensors"]
        )
    os.environ["HF_HUB_OFFLINE"] = "1"
    huggingface_hub.constants.HF_HUB_OFFLINE = True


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
def run(shared_federation, commons):
    """A finished run with its report. test_launcher.py shows that Flower leaves the same."""
    out = commons / "run"
    with FileLock(commons / "run.lock"), support.without_flower():
        if not (out / "report.html").exists():
            fktke_flwr.run(shared_federation, out, settings=support.TINY_SETTINGS)
    return out


@pytest.fixture
def client(run, tmp_path):
    """A copy of one client's folder, which the test may change."""
    return copy_client(run, "east", tmp_path)


@pytest.fixture(scope="module")
def browser():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = "disable-background-networking disable-component-update disable-sync disable-quic"
    flags = ["headless", "disable-gpu", "no-first-run", *quiet.split()]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost"]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.proxy = webdriver.Proxy({"proxyType": "direct"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as chrome:
        yield chrome
