"""`fktke demo`."""

from pathlib import Path

from fktke_flwr.assignments import read_settings
from fktke_flwr.cli.options import Assignments, RunFolder
from fktke_flwr.cli.run import run_and_show


def demo(out: RunFolder = Path("runs/demo"), assignments: Assignments = None) -> None:
    """Let ten hospitals teach each other to file diagnoses.

    Each hospital knows 5 of the 21 ICD-10-CM chapters, and learns the rest in one exchange.
    There is no public set, unless the settings choose a method without probes.
    """
    from fktke_flwr.data.demo import demo_federation
    from fktke_flwr.runs.options import resolve_settings

    settings = read_settings(assignments)
    public = not resolve_settings(settings).has_probes
    run_and_show(demo_federation(out, public=public), out, settings)
