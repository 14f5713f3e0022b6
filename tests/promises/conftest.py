import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from fktke_flwr.cli import main
from tests.promises.write_fixtures import NEUTRAL_FOLDER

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


@pytest.fixture
def fktke(monkeypatch, capsys):
    """Call a command in this process. It has to succeed, or with `fails` to fail."""

    def call(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["fktke", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert bool(ended.value.code) == fails, (ended.value.code, out, err)
        return SimpleNamespace(out=out, err=err, code=ended.value.code)

    return call
