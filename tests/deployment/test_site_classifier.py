"""A site's classifier follows from its state, and its operator can see and undo a change."""

import random
import shutil
import time
from datetime import UTC, datetime, timedelta
from unittest import mock

import numpy as np
import pytest

from fktke_flwr.data.examples import read_examples, write_examples
from fktke_flwr.deployment.site_client import SiteClient
from tests.deployment.messages import message
from tests.deployment.sites import (
    add_rows,
    answers,
    broadcast,
    classifier,
    configure,
    set_up,
    status,
    stored,
    succeed,
)
from tests.support import call, diagnoses, held_out

PEERS = ["north", "south", "west"]


def turn_liar(sites, name):
    """Have a site release its records again and again, under each other's labels."""
    table = read_examples(path := sites / f"fed/clients/{name}.csv")
    write_examples(path, table.renamed({"injury": "birth", "birth": "injury"}))
    configure(sites / name, max_epsilon=20)
    for _ in range(3):
        broadcast(sites / name, "--release", out=sites / "lie")
    return sites / "lie"


def test_receiving_before_broadcasting_changes_nothing(sites):
    east, late = sites / "east", shutil.copytree(sites / "east", sites / "late", symlinks=True)
    shutil.rmtree(late / "store")
    succeed("site", "receive", late, sites)
    broadcast(late)
    succeed("site", "receive", east, sites)
    np.testing.assert_array_equal(answers(late), answers(east))


def test_a_changed_setting_or_table_takes_effect_with_no_new_file(sites):
    succeed("site", "receive", east := sites / "east", sites)
    heard = answers(east)
    configure(east, block=["south"])
    assert not status(east)["is_up_to_date"]
    succeed("site", "receive", east, sites / "south.fktke")
    assert classifier(east).peers == ["north", "west"]
    configure(east, block=None)
    broadcast(east)
    np.testing.assert_array_equal(answers(east), heard)
    add_rows(sites / "fed/clients/east.csv", ["Twins,birth"])
    succeed("site", "prepare", east)
    assert "example" in {one.origin for one in classifier(east).traces(label="birth")}
    assert status(east)["is_up_to_date"]


def test_a_newer_file_without_centres_takes_the_older_centres_away(sites):
    succeed("site", "receive", sites / "east", sites / "north.fktke")
    configure(sites / "north", probe_centres=0)
    succeed("site", "receive", sites / "east", broadcast(sites / "north"))
    assert {one.origin for one in classifier(sites / "east").traces(peer="north")} == {"public"}


@pytest.mark.parametrize("hours", [20, 9000])
def test_a_fast_clock_does_not_shut_later_files_out(sites, hours):
    ahead = datetime.now(UTC) + timedelta(hours=hours)
    with (
        mock.patch("fktke_flwr.deployment.file_exchange.datetime", **{"now.return_value": ahead}),
        mock.patch.object(time, "time_ns", return_value=int(ahead.timestamp() * 1e9)),
    ):
        succeed("site", "receive", sites / "east", broadcast(sites / "north"))
    assert "Took in north" in succeed("site", "receive", sites / "east", broadcast(sites / "north"))


def test_a_folder_is_read_past_its_strangers_and_its_damaged_files(sites):
    (drive := sites / "drive/2027").mkdir(parents=True)
    shutil.copy(sites / "north.fktke", drive / "attachment-1.bin")
    (drive / "west.fktke").write_bytes((sites / "west.fktke").read_bytes()[:-99])
    (drive / "minutes.txt").write_text("Not a broadcast")
    said = succeed("site", "receive", sites / "east", drive.parent)
    assert "Took in north." in said
    assert "west.fktke was changed or cut short" in said
    assert "minutes" not in said


def test_forget_names_the_labels_that_lose_their_only_teacher(sites):
    succeed("site", "receive", sites / "east", sites / "north.fktke", sites / "west.fktke")
    assert "Nobody else teaches 'birth'." in succeed(
        "forget", sites / "east/store/current", "--peer", "west"
    )
    assert status(sites / "east")["untaught_labels"] == ["birth"]
    assert not (sites / "east/store/received/west").exists()


def test_a_worse_file_is_shown_before_it_is_taken_and_can_be_rolled_back(sites):
    configure(east := sites / "east", test=str(sites / "fed/test.csv"))
    assert "is better on the site's 100 test rows" in succeed(
        "site", "receive", east, sites / "west.fktke"
    )
    lie, before = turn_liar(sites, "west"), stored(east)
    assert "is WORSE" in succeed("site", "receive", east, lie, "--dry-run")
    assert stored(east) == before
    twin = shutil.copytree(east, sites / "twin", symlinks=True)
    assert "site rollback" in succeed("site", "receive", east, lie)
    for site in (east, twin):
        classifier(site).correct("A later correction", "eye")
    succeed("site", "rollback", east)
    np.testing.assert_array_equal(answers(east), answers(twin))
    assert "was rolled back" in succeed("site", "receive", east, lie)
    assert "Took in west" in succeed("site", "receive", east, broadcast(sites / "west"))


def test_a_rollback_brings_back_nothing_that_was_forgotten_or_deleted(sites):
    succeed("site", "receive", east := sites / "east", sites)
    succeed("site", "receive", east, broadcast(sites / "north"), broadcast(sites / "west"))
    classifier(east).forget("north", block=False)
    classifier(east).delete_trace(deleted := classifier(east).traces(peer="west")[0].id)
    succeed("site", "rollback", east)
    assert classifier(east).peers == ["south", "west"]
    assert deleted not in {one.id for one in classifier(east).traces()}
    succeed("site", "rollback", east)
    assert classifier(east).peers == []
    assert "nothing more" in call("site", "rollback", east)[0]


def test_a_run_is_shown_and_rolled_back_like_a_file(make_site):
    site = make_site()
    for run, peers in enumerate([["ann"], ["ann", "bob"]]):
        SiteClient(site, run).evaluate(*message(peers=peers, prompt_tokens=0))
    found = status(site.folder)
    assert {name: one["age_days"] for name, one in found["peers"].items()} == {"ann": 0, "bob": 0}
    assert found["is_up_to_date"]
    succeed("site", "rollback", site.folder)
    assert classifier(site.folder).peers == ["ann"]


@pytest.mark.parametrize("has_test", [True, False])
def test_the_report_says_what_it_knows_and_quotes_no_text(sites, has_test):
    configure(east := sites / "east", test=str(sites / "fed/test.csv") if has_test else None)
    succeed("site", "receive", east, sites)
    classifier(east).correct("A private correction", "eye")
    succeed("report", east)
    page = " ".join((east / "report.html").read_text().split())
    assert ("On 100 test rows" in page, "has no test table" in page) == (has_test, not has_test)
    assert "no method finds more than 8.1%" in page
    private = [*read_examples(sites / "fed/clients/east.csv").texts, *held_out().texts]
    assert not any(text in page for text in [*private, "A private correction"])
    if has_test:
        assert f"{classifier(east).score(held_out().texts, held_out().labels):.1%}" in page


@pytest.fixture(scope="module")
def editions(tmp_path_factory):
    """Each peer's three files, the oldest first. The invitation changes between them."""
    folder = set_up(tmp_path_factory.mktemp("editions"), public=False)
    files = {peer: [shutil.copy(folder / f"{peer}.fktke", folder / f"{peer}-0")] for peer in PEERS}
    for turn in (1, 2):
        succeed(
            "coordinator",
            "invite",
            folder / "hub",
            "--rename",
            ["birth=baby", "eye=sight"][turn - 1],
        )
        for at, peer in enumerate(PEERS):
            rows = diagnoses(
                ["injury", "cancer"], 180 + 10 * at + 30 * turn, 190 + 10 * at + 30 * turn
            )
            write_examples(folder / f"fed/clients/{peer}.csv", rows)
            succeed("site", "accept", folder / peer, folder / "hub/invitation.json")
            files[peer].append(broadcast(folder / peer, "--release", out=folder / f"{peer}-{turn}"))
    return folder, files


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(at, marks=pytest.mark.soak) for at in range(2, 60))]
)
def test_any_commands_end_as_a_fresh_site_with_the_final_state(editions, tmp_path, seed):
    (folder, files), draw = editions, random.Random(seed)
    site, fresh = (shutil.copytree(folder / "east", tmp_path / one, symlinks=True) for one in "ab")
    table, settings = shutil.copy(folder / "fed/clients/east.csv", tmp_path / "ours.csv"), {}
    configure(site, data=str(table))
    succeed("site", "accept", site, folder / "hub/invitation.json")
    succeed("site", "prepare", site)
    held, highest, corrections, forgotten = [{}], dict.fromkeys(PEERS, -1), {}, set()
    for step in range(14):
        peer, turn = draw.choice(PEERS), draw.randrange(3)
        match draw.choice(
            ["receive"] * 4
            + ["rollback", "rows", "settings", "correct", "forget", "release", "try"]
        ):
            case "receive":
                succeed("site", "receive", site, files[peer][turn])
                if turn > highest[peer] and peer not in forgotten:
                    held.append(held[-1] | {peer: turn})
                    highest[peer] = turn
            case "rollback" if len(held) > 1:
                succeed("site", "rollback", site)
                held.pop()
            case "rows":
                add_rows(table, [f"Sore eye number {step},eye"])
            case "settings":
                settings |= draw.choice(
                    [{"block": [peer]}, {"block": None}, {"harm_tolerance": turn / 20}]
                )
                configure(site, **settings)
            case "correct":
                corrections[f"Twins {turn}"] = draw.choice(["baby", "injury"])
                classifier(site).correct(f"Twins {turn}", corrections[f"Twins {turn}"])
            case "forget" if peer in classifier(site).peers:
                classifier(site).forget(peer)
                forgotten.add(peer)
            case "release":
                broadcast(site, "--release")
            case "try":
                succeed("site", "receive", site, files[peer][turn], "--dry-run")
    succeed("site", "prepare", site)

    shutil.rmtree(fresh / "store")
    configure(fresh, data=str(table), **settings)
    succeed("site", "accept", fresh, folder / "hub/invitation.json")
    (fresh / "store").mkdir(exist_ok=True)
    shutil.copy(site / "store/privacy.json", fresh / "store")
    succeed("site", "prepare", fresh)
    if final := [files[peer][turn] for peer, turn in held[-1].items() if peer not in forgotten]:
        succeed("site", "receive", fresh, *final)
    classifier(fresh).correct_all(list(corrections), corrections.values())
    np.testing.assert_allclose(answers(site), answers(fresh), atol=1e-4)
