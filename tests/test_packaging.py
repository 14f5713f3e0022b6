"""What the wheel and the Flower app bundle hold."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from fktke_flwr.processes.environment import private_home
from tests.support import ROOT

PACKAGES = ("fktke_flwr", "strategies")


def contents(archive):
    with zipfile.ZipFile(archive) as opened:
        return set(opened.namelist())


def sources(pattern):
    found = [path for name in PACKAGES for path in (ROOT / name).rglob(pattern) if path.is_file()]
    return {str(path.relative_to(ROOT)) for path in found if path.suffix != ".pyc"}


@pytest.fixture
def build(tmp_path):
    def call(program, *arguments, cwd):
        with private_home() as (_, environment):
            command = [Path(sys.executable).with_name(program), *arguments]
            subprocess.run(command, cwd=cwd, env=environment, check=True)
        [built] = tmp_path.iterdir()
        return contents(built)

    return call


def test_the_wheel_has_the_packages_with_their_types_and_templates(build, tmp_path):
    held = build("hatchling", "build", "--target=wheel", f"--directory={tmp_path}", cwd=ROOT)
    assert {name for name in held if ".dist-info/" not in name} == sources("*")
    assert {f"{name}/py.typed" for name in PACKAGES} <= held


@pytest.mark.soak
def test_the_app_bundle_has_only_source(build, tmp_path):
    held = build("flwr", "build", "--app", ROOT, cwd=tmp_path)
    assert held - {"pyproject.toml", ".info/CONTENT", "LICENSE"} == sources("*.py") | sources(
        "*.md"
    )
