"""What whole commands take from cold caches, today and in the last release."""

import compileall
import io
import subprocess
import tarfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from experiments.bench.figures import Figure
from experiments.harness.runs import Runs, run_command
from fktke_flwr.data.demo import write_demo_federation
from fktke_flwr.files import written_once
from fktke_flwr.sources import ROOT

_RELEASE = "d3fb1c0"
_SITE, *_PEERS = (f"hospital-{at:02}" for at in range(5))
_MOST_OF_THE_RELEASE = {
    "the demo": 0.7,
    "a site's `broadcast` and `receive`": 0.6,
    "`predict` of one text on an export": 1 / 3,
}


def from_cold(runs: Runs) -> Iterator[Figure]:
    """Yield the seconds of each command."""
    for what, seconds in zip(_MOST_OF_THE_RELEASE, _seconds(runs, None), strict=True):
        yield Figure(f"{what}, seconds", seconds)


def against_the_release(runs: Runs) -> Iterator[Figure]:
    """Yield each command's time as a share of the last release's."""

    def check_out(folder: Path) -> None:
        archive = subprocess.check_output(["git", "archive", _RELEASE], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        compileall.compile_dir(folder, quiet=1)  # As installing it would.

    released = written_once(runs.folder / _RELEASE, check_out)
    both = zip(_seconds(runs, None), _seconds(runs, released), strict=True)
    for (what, most), (now, then) in zip(_MOST_OF_THE_RELEASE.items(), both, strict=True):
        beside = f"{now:.1f} against {then:.1f} seconds"
        yield Figure(f"{what}, of its time at {_RELEASE}", now / then, beside, most=most, digits=2)


def _seconds(runs: Runs, source: Path | None) -> list[float]:
    """Time the code in `source`, or else this checkout's. The site has 300 examples."""
    tag = source.name if source else "now"
    tables = written_once(
        runs.folder / "hospitals", partial(write_demo_federation, hospitals=5, public=False)
    )
    sites = runs.folder / f"sites-{tag}"
    if not (sites / "ready").exists():
        _set_up(sites, tables, source)
    site, files = sites / _SITE, [sites / f"{peer}.fktke" for peer in _PEERS]
    exchange = runs.cost(
        f"site-{tag}",
        ["site", "broadcast", site, "--out=sent"],
        ["site", "receive", site, *files],
        source=source,
    )
    if not (exported := sites / "exported").exists():
        run_command(["export", site / "store/current", "--out", exported, "--int8"], sites, source)
    (text := sites / "one.txt").write_text("Kidney stones")
    predicting = median(
        runs.cost(f"predict-{tag}-{turn}", ["predict", exported, text], source=source).seconds
        for turn in range(3)
    )
    return [runs.cost(f"demo-{tag}", ["demo"], source=source).seconds, exchange.seconds, predicting]


def _set_up(folder: Path, tables: Path, source: Path | None) -> None:
    def fktke(*arguments: object) -> None:
        run_command(arguments, folder, source)

    folder.mkdir()
    fktke("coordinator", "init", "hub", f"--labels={tables}/labels.txt")
    for name in (_SITE, *_PEERS):
        own = f"--name={name}", f"--data={tables}/clients/{name}.csv"
        fktke("site", "init", name, "--invitation=hub/invitation.json", *own)
    for peer in _PEERS:
        fktke("site", "broadcast", peer, f"--out={peer}.fktke")
        fktke("site", "trust", _SITE, peer, f"{peer}/site.pub")
    (folder / "ready").touch()
