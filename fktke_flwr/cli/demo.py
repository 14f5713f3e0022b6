"""`fktke demo`."""

from pathlib import Path

from fktke_flwr.assignments import read_settings
from fktke_flwr.cli.options import Assignments, RunFolder
from fktke_flwr.cli.run import run_and_show


def demo(out: RunFolder = Path("runs/demo"), assignments: Assignments = None) -> None:
    """Let ten hospitals teach each other to file diagnoses.

    Each hospital has up to 300 examples, of 5 of the 21 ICD-10-CM chapters. It learns the rest in
    one exchange, at epsilon=4. There is no public set, unless the method has no probes.
    """
    from fktke_flwr.data.demo import demo_federation
    from fktke_flwr.runs.options import resolve_settings
    from fktke_flwr.settings import DEPLOYED_EPSILON

    settings = read_settings(assignments)
    if has_probes := resolve_settings(settings).has_probes:
        settings = {"epsilon": DEPLOYED_EPSILON} | settings
    run_and_show(demo_federation(out, public=not has_probes), out, settings)
