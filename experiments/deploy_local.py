"""`make deploy-local`: a real deployment on this machine, checked against the simulation."""

import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp
from typing import Annotated

import numpy as np
import typer

import fktke_flwr
from experiments.local_deployment import COORDINATOR, LocalDeployment
from fktke_flwr.cli.progress import stopwatch
from fktke_flwr.data.demo import write_demo_federation
from fktke_flwr.data.examples import read_examples
from fktke_flwr.data.labels import read_label_file
from fktke_flwr.processes.environment import free_port
from fktke_flwr.settings import DEFAULT_MODEL

_NEW_LABEL = "Check-ups"


def main(
    out: Annotated[Path, typer.Option(help="Each try gets a new folder in here.")] = Path("runs"),
    federation: Annotated[
        Path | None, typer.Option(help="Made by `fktke split`; by default, three hospitals.")
    ] = None,
    model: Annotated[str, typer.Option(help="The backbone and the encoder.")] = DEFAULT_MODEL,
    simulation: Annotated[
        Path | None, typer.Option(help="A simulated run to compare with; by default, a new one.")
    ] = None,
) -> None:
    """Run a federation over TLS through nginx, a SuperLink and one SuperNode for each site."""
    progress = stopwatch()
    out.mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(prefix="deploy-local-", dir=out))
    if federation is None:
        federation = folder / "federation"
        write_demo_federation(federation, hospitals=3, chapters_each=8)

    if simulation is None:
        progress("running the federation in simulation, to compare with")
        simulation = folder / "simulation"
        fktke_flwr.run(federation, simulation, settings={"backbone": model, "encoder": model})

    with LocalDeployment(folder, federation) as deployment:
        progress(f"starting the coordinator and {len(deployment.names)} sites in {folder}")
        # The simulation that it is compared with has no noise either.
        address = f"localhost:{free_port()}"
        deployment.bring_up(
            address, [f"--set=encoder={model}", "--no-epsilon"], ["--set=share_scores=true"]
        )
        progress("each site trains its task model and editor")
        deployment.for_each_site(lambda name: deployment.fktke(name, "prepare"))
        progress("running the federation")
        subprocess.run(deployment.command(COORDINATOR, "run", f"--out={folder}/run"), check=True)
        require_equal_predictions(deployment, simulation, federation)
        progress("adding a label, merging two, and running again")
        change_labels(deployment)


def change_labels(deployment: LocalDeployment) -> None:
    """Add a label and merge two while all is running, and check that every site follows."""
    hub = deployment.folder / COORDINATOR
    kept, merged, *others = read_label_file(hub / "labels.txt")
    with (hub / "labels.txt").open("a") as labels:
        labels.write(f"{_NEW_LABEL}\n")
    deployment.fktke(COORDINATOR, "invite", f"--rename={merged}={kept}")
    deployment.for_each_site(
        lambda name: deployment.fktke(name, "accept", f"{hub}/invitation.json")
    )
    deployment.fktke(COORDINATOR, "run", f"--out={deployment.folder}/second-run")
    for name in deployment.names:
        site = fktke_flwr.load(deployment.classifier(name))
        if (
            site.labels != [kept, *others, _NEW_LABEL]
            or len(site.peers) < len(deployment.names) - 1
        ):
            sys.exit(f"error: {name} has not followed the change of labels")
    print("Each site has the new labels, and hears all its peers.")


def require_equal_predictions(deployment: LocalDeployment, run: Path, federation: Path) -> None:
    """Exit with an error unless each site answers as its client in a simulated run does."""
    texts = read_examples(federation / "test.csv").texts
    for name in deployment.names:
        deployed = fktke_flwr.load(deployment.classifier(name)).predict_proba(texts)
        simulated = fktke_flwr.load(run / "clients" / name).predict_proba(texts)
        if not np.array_equal(deployed, simulated):
            sys.exit(f"error: {name} does not answer as in the simulation")
    print(f"On all {len(texts):,} test texts, each site's probabilities equal the simulation's.")


if __name__ == "__main__":
    try:
        typer.run(main)
    except (fktke_flwr.FktkeError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
