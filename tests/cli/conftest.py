import sys

import pytest

from fktke_flwr.cli import main


@pytest.fixture
def fktke(monkeypatch, capsys):
    """Call a command in this process, and return its exit code, output and remarks."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["fktke", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return call
