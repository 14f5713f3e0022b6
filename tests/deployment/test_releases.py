"""A site's releases over the years."""

import json
import resource
import shutil

import numpy as np
import pytest
import safetensors.numpy

from fktke_flwr.data.examples import write_examples
from fktke_flwr.deployment.sent_log import log_sent, sent_messages
from fktke_flwr.files import cache_folder
from tests.deployment.sites import (
    add_rows,
    broadcast,
    classifier,
    configure,
    join,
    set_up,
    status,
    succeed,
)
from tests.support import call, diagnoses


def counts(site):
    found = status(site)
    return found["epsilon"], found["records_sent"], found["records_waiting"], len(found["releases"])


def claims(file):
    return json.loads(file.read_text().partition("\n")[2])["claims"]


def new_rows(label, start, stop):
    return [f'"{text}",{label}' for text in diagnoses([label], start, stop).texts]


def test_only_the_operator_releases_and_no_record_pays_twice(sites):
    east, first = sites / "east", claims(sites / "east.fktke")
    assert counts(east) == (4, 60, 0, 1)
    add_rows(sites / "fed/clients/east.csv", new_rows("injury", 180, 220) * 2)
    classifier(east).correct("A text that only the operator has", "eye")
    assert claims(broadcast(east)) == first
    assert counts(east) == (4, 60, 41, 1)
    broadcast(east, "--release")
    assert counts(east) == (4, 101, 0, 2)
    succeed("site", "receive", sites / "south", sites / "east.fktke")
    assert {"cancer", "eye", "injury"} <= {*status(sites / "south")["peers"]["east"]["teaches"]}
    configure(east, max_epsilon=6)
    broadcast(east, "--release")
    assert counts(east) == (pytest.approx(5.99, abs=0.01), 101, 0, 3)


def test_a_person_is_released_once_with_all_their_rows(sites):
    rows = [f"{row},P{at % 3}" for at, row in enumerate(new_rows("eye", 0, 60)[40:])]
    (table := sites / "fed/clients/far.csv").write_text("\n".join(["text,label,Who", *rows, ""]))
    join(sites, "far", "--set=person_column=who")
    broadcast(sites / "far")
    add_rows(table, ["Sore eye,eye,p1", "Red eye,eye,P4", "Dry eye,eye,"])
    classifier(sites / "far").correct("A text whose person nobody knows", "eye")
    assert counts(sites / "far") == (4, 3, 1, 1)


@pytest.mark.parametrize("given", ["nothing", "the latest", "one that it has"])
def test_a_restored_site_releases_no_record_again(sites, given):
    east, latest = sites / "east", sites / "east.fktke"
    backup = shutil.copytree(east, sites / "backup", symlinks=True)
    add_rows(sites / "fed/clients/east.csv", new_rows("injury", 180, 220))
    broadcast(east, *["--release"] * (given != "one that it has"))
    shutil.rmtree(east)
    backup.rename(east)
    succeed("site", "restore", east, *[latest] * (given != "nothing"))
    assert counts(east)[:3] == ((4, 60, 40) if given == "one that it has" else (4, 100, 0))
    succeed("site", "receive", sites / "south", broadcast(east, out=sites / "again"))
    taught = status(sites / "south")["peers"]["east"]["teaches"]
    assert ("injury" in taught) == (given == "the latest")


def test_a_site_with_nothing_to_send_pays_nothing_and_receives(tmp_path):
    set_up(tmp_path, public=False, sites=["north"])
    join(tmp_path, "east", "--set=probe_centres=0")
    broadcast(east := tmp_path / "east")
    succeed("site", "trust", east, "north", tmp_path / "north/site.pub")
    succeed("site", "receive", east, tmp_path / "north.fktke")
    assert counts(east) == (0, 0, 60, 0)
    assert classifier(east).peers == ["north"]


def test_receiving_needs_no_room_under_a_ceiling(sites):
    configure(sites / "east", max_epsilon=4)
    add_rows(sites / "fed/clients/east.csv", new_rows("eye", 180, 183))
    assert "Took in north" in succeed("site", "receive", sites / "east", sites / "north.fktke")
    assert counts(sites / "east") == (4, 60, 3, 1)


def test_deleted_rows_leave_the_cache_when_the_site_next_trains(sites, tmp_path, monkeypatch):
    def rows_in_cache():
        entries = map(safetensors.numpy.load_file, cache_folder().glob("*.safetensors"))
        return {len(one["features"]) for one in entries if "features" in one}

    monkeypatch.setenv("FKTKE_CACHE", str(tmp_path / "cache"))
    write_examples(table := sites / "fed/clients/east.csv", diagnoses(["eye"], 180, 217))
    broadcast(sites / "east", "--release")
    assert 37 in rows_in_cache()
    write_examples(table, diagnoses(["eye"], 180, 216))
    succeed("site", "prepare", sites / "east")
    assert 37 not in rows_in_cache()
    assert 36 in rows_in_cache()


def test_every_record_in_the_log_is_whole_after_a_failed_write_or_a_crash(tmp_path):
    def log(run):
        log_sent(tmp_path, run, "1", [np.arange(100)], {})

    log("first")
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(
        resource.RLIMIT_FSIZE, ((tmp_path / "sent.jsonl").stat().st_size + 50, limit[1])
    )
    try:
        with pytest.raises(OSError, match=r"sent\.jsonl"):
            log("failed")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert (tmp_path / "sent.jsonl").read_text().endswith("]]}\n")
    with (tmp_path / "sent.jsonl").open("a") as file:
        file.write('{"version": 1, "ti')
    log("second")
    assert [one["run"] for one in sent_messages(tmp_path)] == ["first", "second"]
    assert len((tmp_path / "sent.jsonl").read_text().splitlines()) == 2


def test_a_broadcast_needs_a_file_or_a_release(east):
    assert "--out" in call("site", "broadcast", east)[0]
