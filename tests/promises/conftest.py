import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.promises.write_fixtures import NEUTRAL_FOLDER
from tests.support import call, without_flower

STORED = Path(__file__).with_name("stored")


@pytest.fixture
def release():
    """The release whose files `stored` holds. A test may take it as a parameter."""
    return "f1d1689"


@pytest.fixture
def stored(release, tmp_path, monkeypatch):
    """Work in a copy of all that a release stored, as if it had been written there."""
    folder = shutil.copytree(STORED / release, tmp_path / "stored", symlinks=True)
    for path in [*folder.rglob("run.json"), *folder.rglob("site.toml")]:
        path.write_text(path.read_text().replace(NEUTRAL_FOLDER, str(folder)))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(autouse=True)
def _in_process():
    with without_flower():
        yield


@pytest.fixture
def fktke():
    """Call a command in this process. It has to succeed, or with `fails` to fail."""

    def checked(*arguments, fails=False):
        code, out, err = call(*arguments)
        assert bool(code) == fails, (code, out, err)
        return SimpleNamespace(out=out, err=err, code=code)

    return checked
