"""The light parts stay light. import-linter checks that imports go one way."""

import subprocess
import sys

import grimp
import pytest


def test_strategies_import_flwr_and_numpy_only():
    graph = grimp.build_graph("strategies", include_external_packages=True, cache_dir=None)
    packages = {name.partition(".")[0] for name in graph.modules} - sys.stdlib_module_names
    assert packages == {"flwr", "numpy", "strategies"}


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("fktke_flwr.cli", {"torch", "flwr", "numpy", "pydantic"}),
        ("fktke_flwr.app.server_app", {"torch"}),
    ],
)
def test_nothing_heavy_is_imported_where_it_is_not_needed(module, heavy):
    program = f"import sys, {module}; print(*sys.modules)"
    assert not heavy & set(
        subprocess.check_output([sys.executable, "-c", program], text=True).split()
    )
