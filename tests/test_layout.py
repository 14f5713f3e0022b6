"""Imports go one way, and the light parts stay light."""

import ast
import subprocess
import sys

import pytest

from tests.support import ROOT

LAYERS = ["data", "models", "editing", "memory", "predictor", "evaluation", "clients", "runtime"]
LAYERS += ["serving", "cli"]


def imports_of(place):
    paths = list(place.rglob("*.py")) or [place.with_suffix(".py")]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    named = [
        f"{n.module}.{a.name}" for n in nodes if isinstance(n, ast.ImportFrom) for a in n.names
    ]
    return [name.split(".") for name in plain + named]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_no_later_one(layer):
    imported = imports_of(ROOT / "fktke_flwr" / layer)
    later = LAYERS[LAYERS.index(layer) + 1 :]
    assert not [name for name in imported if name[0] == "fktke_flwr" and name[1] in later]
    if "clients" in later:
        assert not [name for name in imported if name[0] in ("flwr", "ray", "strategies")]


def test_strategies_import_flwr_and_numpy_only():
    packages = {name[0] for name in imports_of(ROOT / "strategies")} - sys.stdlib_module_names
    assert packages == {"flwr", "numpy", "strategies"}


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("fktke_flwr.cli", {"torch", "flwr", "numpy", "pydantic"}),
        ("fktke_flwr.runtime.server_app", {"torch"}),
    ],
)
def test_nothing_heavy_is_imported_where_it_is_not_needed(module, heavy):
    program = f"import sys, {module}; print(*sys.modules)"
    assert not heavy & set(
        subprocess.check_output([sys.executable, "-c", program], text=True).split()
    )
