import pytest

from fktke_flwr.runs.dispatch import client_for
from tests.support import make_context


@pytest.fixture
def make(shared_federation, tmp_path_factory):
    def client(strategy, name="east", federation=shared_federation, **settings):
        folder = tmp_path_factory.mktemp(name)
        return client_for(make_context(folder, federation, name, strategy=strategy, **settings))

    return client
