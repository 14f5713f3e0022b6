import pytest

from fktke_flwr.runtime.seat import client_for
from tests.support import make_site


@pytest.fixture
def make(shared_federation, tmp_path_factory):
    def client(strategy, name="east", federation=shared_federation, **settings):
        folder = tmp_path_factory.mktemp(name)
        return client_for(make_site(folder, federation, name, strategy=strategy, **settings))

    return client
