import pytest

from fktke_flwr.deployment.coordinator import Coordinator
from fktke_flwr.deployment.site_folder import SiteFolder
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
