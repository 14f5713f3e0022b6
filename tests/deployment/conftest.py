import shutil

import pytest

from fktke_flwr.deployment.coordinator import Coordinator
from fktke_flwr.deployment.site_folder import SiteFolder
from tests.deployment.sites import set_up
from tests.support import TINY


@pytest.fixture
def invited_settings():
    return {}


@pytest.fixture
def invitation(federation, tmp_path, invited_settings):
    values = {"address": "localhost:8443", "settings": {"encoder": TINY} | invited_settings}
    files = str(federation / "public.csv"), "text", federation / "labels.txt"
    return Coordinator.create(tmp_path / "coordinator", values, *files).invite()


@pytest.fixture
def make_site(invitation, federation, tmp_path):
    def make(**values):
        own = {"data": federation / "clients" / "east.csv", "test": federation / "test.csv"}
        return SiteFolder.create(tmp_path / "east", invitation, {"name": "east"} | own | values)[0]

    return make


@pytest.fixture(scope="session")
def private(tmp_path_factory):
    """Four sites at ε = 4 with a public set, each with its file. No test may change them."""
    return set_up(tmp_path_factory.mktemp("private"))


@pytest.fixture
def east(private, tmp_path):
    return shutil.copytree(private / "east", tmp_path / "east", symlinks=True)


@pytest.fixture
def sites(private, tmp_path):
    """A copy of that whole federation."""
    folder = shutil.copytree(private, tmp_path / "sites", symlinks=True)
    for config in folder.glob("*/site.toml"):
        config.write_text(config.read_text().replace(str(private), str(folder)))
    return folder
