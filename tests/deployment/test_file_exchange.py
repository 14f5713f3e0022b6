"""Sites that exchange signed files, with no server."""

import codecs
import json
import os
import random
import shutil
import signal
import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fktke_flwr
from fktke_flwr.data.examples import write_examples
from fktke_flwr.deployment.file_exchange import FileExchange
from fktke_flwr.deployment.peer_files import FileReader
from fktke_flwr.deployment.site_folder import SiteFolder
from fktke_flwr.errors import FktkeError
from fktke_flwr.privacy.ledger import Ledger
from fktke_flwr.simulation.in_process import run_in_process
from tests import support
from tests.deployment.sites import SITES, TEXTS, answers, set_up, stored, succeed
from tests.support import TINY_SETTINGS, call, csv_rows, diagnoses


@pytest.mark.parametrize("public", [False, pytest.param(True, marks=pytest.mark.soak)])
def test_files_in_any_order_give_the_answers_of_a_run_with_no_network(
    tmp_path, monkeypatch, public
):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("a connection was made"))
    set_up(tmp_path, "--no-epsilon", public=public)
    run_in_process(
        tmp_path / "fed", tmp_path / "run", TINY_SETTINGS | {"prompt_tokens": 0}, threads=1
    )
    for peer in ("west", "south", "north"):
        succeed("site", "receive", tmp_path / "east", tmp_path / f"{peer}.fktke")
    for name in SITES[1:]:
        assert "own broadcast" in succeed(
            "site", "receive", tmp_path / name, *tmp_path.glob("*.fktke")
        )
    for name in SITES:
        simulated = fktke_flwr.load(tmp_path / "run/clients" / name).predict_proba(TEXTS)
        np.testing.assert_array_equal(answers(tmp_path / name), simulated)


def test_show_prints_what_the_log_has_and_the_file_holds_no_private_text(private):
    rows = csv_rows(call("site", "show", private / "north", private / "east.fktke")[1])
    [entry] = map(json.loads, (private / "east/store/sent.jsonl").read_text().splitlines())
    _, on_texts, _, by_centre = entry["arrays"]
    on_probes = np.transpose(by_centre).ravel().tolist()
    assert [round(255 * float(row["confidence"])) for row in rows] == on_texts + on_probes
    assert [row["text"] for row in rows[:160]] == support.public_texts()
    content = json.loads((private / "east.fktke").read_text().partition("\n")[2])
    assert set(content) == {
        "version",
        "site",
        "invitation",
        "time",
        "number",
        "releases",
        "encoder_sample",
        "probes",
        "centres",
        "claims",
    }
    assert Ledger(private / "east/store").spent() == pytest.approx(4)


def test_a_newer_file_replaces_an_older_and_no_other_changes_anything(private, east, tmp_path):
    west = shutil.copytree(private / "west", tmp_path / "west")
    write_examples(tmp_path / "new.csv", diagnoses(["injury"], 100, 180))
    config = west / "site.toml"
    config.write_text(
        config.read_text().replace(str(private / "fed/clients/west.csv"), str(tmp_path / "new.csv"))
    )
    succeed("site", "broadcast", west, "--release", "--out", newer := tmp_path / "newer")

    fresh = shutil.copytree(east, tmp_path / "fresh", symlinks=True)
    succeed("site", "receive", fresh, newer)
    succeed("site", "receive", east, older := private / "west.fktke")
    assert fktke_flwr.load(east / "store/current").traces(peer="west", label="birth")
    succeed("site", "receive", east, newer)
    now, expected = (fktke_flwr.load(one / "store/current").traces() for one in (east, fresh))
    assert now == expected
    np.testing.assert_array_equal(answers(east), answers(fresh))
    before = stored(east)
    said = succeed("site", "receive", east, older, newer)
    assert f"{older} is older" in said
    assert f"{newer} repeats" in said
    assert stored(east) == before


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda whole: whole[:-200], "was changed or cut short"),
        (lambda whole: whole + b" ", "was changed, or is not signed"),
        (lambda whole: whole.replace(b'"north"', b'"south"'), "not signed with the key .* south"),
        (lambda whole: whole.replace(b'"north"', b'"nobody"'), "nobody, whose key is not trusted"),
        (lambda whole: whole * 2000, "is too large"),
        (lambda whole: b"", "is no broadcast"),
    ],
)
def test_a_bad_file_is_refused_by_name_with_all_beside_it(private, east, tmp_path, spoil, cause):
    (bad := tmp_path / "bad").write_bytes(spoil((private / "north.fktke").read_bytes()))
    before = stored(east)
    with pytest.raises(FktkeError, match=f"{bad} .*{cause}"):
        FileExchange(SiteFolder.open(east), print).receive([private / "west.fktke", bad])
    assert stored(east) == before


def test_a_file_of_another_federation_is_refused_though_its_key_is_trusted(east, tmp_path):
    other = set_up(tmp_path / "other", sites=["north"])
    assert (
        "another key is trusted"
        in call("site", "trust", east, "north", other / "north/site.pub")[0]
    )
    (east / "peers/north.pub").unlink()
    succeed("site", "trust", east, "north", other / "north/site.pub")
    assert "from another federation" in call("site", "receive", east, other / "north.fktke")[0]
    assert "names no server" in call("site", "start", east)[0]


@given(st.data())
def test_no_change_to_a_file_gets_past_the_reader(private, data):
    whole = (private / "north.fktke").read_bytes()
    start = data.draw(st.integers(0, 400) | st.integers(0, len(whole)))
    changed = (
        whole[:start]
        + data.draw(st.binary(max_size=8))
        + whole[start + data.draw(st.integers(0, 8)) :]
    )
    if changed.removeprefix(codecs.BOM_UTF8) != whole:
        site = SiteFolder.open(private / "east")
        (private / "fuzzed").write_bytes(changed)
        with pytest.raises(FktkeError, match="fuzzed"):
            FileReader(site, site.invitation()).read(private / "fuzzed")


@pytest.mark.parametrize("kills", [5, pytest.param(200, marks=pytest.mark.soak)])
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_kill_leaves_the_old_classifier_or_the_new_and_the_whole_ledger(
    private, east, tmp_path, kills
):
    def receive(site, *peers):
        FileExchange(SiteFolder.open(site), lambda _: None).receive(
            [private / f"{one}.fktke" for one in peers]
        )

    def copy():
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        return shutil.copytree(east, tmp_path / "copy", symlinks=True)

    receive(east, "north")
    old, started = answers(east), time.monotonic()
    receive(site := copy(), "west", "south")
    seconds, new, draw = time.monotonic() - started, answers(site), random.Random(0)
    outcomes = []
    for _ in range(kills):
        site = copy()
        if not (child := os.fork()):
            receive(site, "west", "south")
            os._exit(0)
        time.sleep(draw.uniform(0, 1.3 * seconds))
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        found = answers(site)
        outcomes.append(
            "old"
            if np.array_equal(found, old)
            else "new"
            if np.array_equal(found, new)
            else "neither"
        )
        assert (site / "store/privacy.json").read_bytes() == (
            east / "store/privacy.json"
        ).read_bytes()
    print(Counter(outcomes))
    assert "neither" not in outcomes
    receive(site, "west", "south")
    np.testing.assert_array_equal(answers(site), new)


def test_a_file_counts_again_once_the_site_has_forgotten_it(private, east):
    north, current = private / "north.fktke", east / "store/current"
    succeed("site", "receive", east, north)
    succeed("forget", current, "--peer", "north")
    assert "who is blocked" in succeed("site", "receive", east, north)
    succeed("forget", current, "--peer", "north", "--no-block")
    assert "Took in north" in succeed("site", "receive", east, north)
    assert fktke_flwr.load(current).peers == ["north"]
    config = east / "site.toml"
    config.write_text('query = ["injury"]\n' + config.read_text().replace("query = []\n", ""))
    assert "repeats" in succeed("site", "receive", east, north)
    assert {one.label for one in fktke_flwr.load(current).traces(peer="north")} == {"injury"}


def test_a_broadcast_replaces_neither_a_peers_file_nor_a_folder(private, east, tmp_path):
    theirs = shutil.copy(private / "north.fktke", tmp_path)
    for out in (theirs, tmp_path):
        assert "no broadcast of this site" in call("site", "broadcast", east, "--out", out)[0]
    succeed("site", "broadcast", east, "--out", shutil.copy(private / "east.fktke", tmp_path))
