"""Sites that exchange files, driven through their commands."""

import json

import fktke_flwr
from fktke_flwr.data.examples import write_examples
from tests import support
from tests.support import HOLDINGS, TINY, call, diagnoses, held_out

SITES = [*HOLDINGS, "south"]
TEXTS = held_out().texts


def succeed(*arguments):
    code, out, err = call(*arguments)
    assert not code, code
    return out + err


def join(folder, name, *options):
    own = [f"--name={name}", f"--data={folder}/fed/clients/{name}.csv", *options]
    succeed("site", "init", folder / name, f"--invitation={folder}/hub/invitation.json", *own)


def set_up(folder, *options, public=True, sites=SITES):
    """Make the sites, let them trust each other, and have each write NAME.fktke."""
    federation = support.write_small_federation(folder / "fed")
    write_examples(federation / "clients/south.csv", diagnoses(["birth", "cancer"], 155, 180))
    if not public:
        (federation / "public.csv").unlink()
    options += (f"--public={federation}/public.csv",) * public
    terms = [f"--labels={federation}/labels.txt", f"--set=encoder={TINY}", "--set=prompt_tokens=0"]
    succeed("coordinator", "init", folder / "hub", *terms, *options)
    for name in sites:
        join(folder, name)
        broadcast(folder / name)
    for name in sites:
        for peer in {*sites} - {name}:
            succeed("site", "trust", folder / name, peer, folder / peer / "site.pub")
    return folder


def broadcast(site, *options, out=None):
    succeed("site", "broadcast", site, "--out", out := out or site.with_suffix(".fktke"), *options)
    return out


def status(site):
    code, out, _ = call("site", "status", site, "--format", "json")
    assert not code, code
    return json.loads(out)


def classifier(site):
    return fktke_flwr.load(site / "store/current")


def answers(site):
    return classifier(site).predict_proba(TEXTS)


def stored(site):
    files = [path for path in site.glob("store/**/[!.]*") if path.is_file()]
    return {path: path.read_bytes() for path in files if path.name != "progress.log"}


def add_rows(table, rows):
    with table.open("a") as file:
        file.writelines(f"{row}\n" for row in rows)


def configure(site, **values):
    """Edit site.toml. `None` takes a key out."""
    config = site / "site.toml"
    lines = [one for one in config.read_text().splitlines() if one.split(" =")[0] not in values]
    given = [f"{key} = {json.dumps(one)}" for key, one in values.items() if one is not None]
    config.write_text("\n".join([*given, *lines]))
