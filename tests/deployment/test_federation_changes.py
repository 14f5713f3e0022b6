"""Labels and partners change, and nobody has to send or pay again."""

import codecs
import json
import shutil
from pathlib import Path

import pytest

from fktke_flwr.data.examples import write_examples
from tests import support
from tests.deployment.sites import (
    SITES,
    TEXTS,
    broadcast,
    classifier,
    configure,
    join,
    status,
    succeed,
)
from tests.support import TINY, call, diagnoses, held_out


def invite(sites, *renames, to=("east",)):
    said = succeed("coordinator", "invite", sites / "hub", *(f"--rename={one}" for one in renames))
    for name in to:
        succeed("site", "accept", sites / name, sites / "hub/invitation.json")
    return said


def recall(site, label, answer=None):
    texts = [text for text, true in zip(TEXTS, held_out().labels, strict=True) if true == label]
    return classifier(site).score(texts, [answer or label] * len(texts))


def test_older_files_and_kept_sums_teach_after_a_label_is_added(sites):
    labels = sites / "hub/labels.txt"
    labels.write_text("accident\n" + labels.read_text())
    assert "New labels: 'accident'." in invite(sites, to=["east", "west"])
    succeed("site", "receive", sites / "east", sites / "north.fktke", broadcast(sites / "west"))
    found = status(sites / "east")
    assert {"eye", "injury"} <= {*found["peers"]["north"]["teaches"]}
    assert {"birth", "injury"} <= {*found["peers"]["west"]["teaches"]}
    assert found["untaught_labels"] == ["accident"]
    assert (status(sites / "west")["epsilon"], len(status(sites / "west")["releases"])) == (4, 1)
    assert "newer invitation" in call("site", "receive", sites / "north", sites / "west.fktke")[0]


def test_claims_examples_corrections_and_deletions_follow_renames_and_merges(sites):
    east, text = sites / "east", "A text that only the operator has"
    succeed("site", "receive", east, sites)
    classifier(east).correct(text, "birth")
    [centre, *_] = [
        one
        for one in classifier(east).traces(peer="west", label="injury")
        if one.origin == "centre"
    ]
    classifier(east).delete_trace(centre.id)
    before = recall(east, "injury")
    invite(sites, "birth=eye", "injury=hurt")
    invite(sites, "eye=sight", "hurt=wound")
    broadcast(east)
    assert classifier(east).labels == ["cancer", "sight", "wound"]
    assert classifier(east).predict([text]) == ["sight"]
    assert recall(east, "injury", "wound") >= before - 0.2
    assert min(recall(east, "birth", "sight"), recall(east, "eye", "sight")) > 0.5
    assert centre.text not in {one.text for one in classifier(east).traces(label="wound")}
    assert [status(east)[key] for key in ("epsilon", "records_waiting")] == [
        4,
        1,
    ]  # The correction.


@pytest.mark.parametrize(
    ("rename", "cause"),
    [
        ("eyes=sight", "the nearest are 'eye'"),
        ("eye=", "OLD=NEW"),
        ("cancer=injury", "former name"),
    ],
)
def test_a_rename_that_would_be_misread_changes_nothing(sites, rename, cause):
    invite(sites, "injury=wound", to=())
    before = [(sites / "hub" / name).read_bytes() for name in ("labels.txt", "invitation.json")]
    assert cause in call("coordinator", "invite", sites / "hub", "--rename", rename)[0]
    assert [
        (sites / "hub" / name).read_bytes() for name in ("labels.txt", "invitation.json")
    ] == before
    assert "'wound' -> 'injury'" in invite(sites, "wound=injury", to=())


def test_claims_on_the_public_texts_that_stay_outlive_a_new_public_set(sites):
    texts = [*diagnoses(["eye"], 200, 210).texts, *support.public_texts()[::-2]]
    write_examples(sites / "hub/public.csv", support.Examples(texts))
    succeed("site", "receive", sites / "south", sites / "north.fktke")
    invite(sites)
    succeed("site", "receive", sites / "east", sites / "north.fktke")
    now, then = (
        {
            (one.text, one.label)
            for one in classifier(sites / name).traces(peer="north")
            if one.origin == "public"
        }
        for name in ("east", "south")
    )
    assert {text for text, _ in now} <= {*texts[10:]}
    assert len(now & then) > 0.6 * len(now) > 10


def test_a_roster_adds_and_removes_partners_and_no_older_one_replaces_it(sites):
    def roster(name):
        return succeed("coordinator", "roster", sites / "hub", "--out", sites / name)

    east = sites / "east"
    shutil.rmtree(east / "peers")
    for name in SITES[:3]:
        succeed("coordinator", "register", sites / "hub", name, sites / name / "site.pub")
    fingerprint = roster("first").split()[-1].rstrip(".")
    said = succeed("site", "trust", east, "--roster", sites / "first")
    assert "Added: east, north, west." in said
    assert fingerprint in said
    assert "Took in north, west." in succeed("site", "receive", east, sites)

    succeed("coordinator", "revoke", sites / "hub", "north")
    succeed("coordinator", "register", sites / "hub", "south", sites / "south/site.pub")
    roster("second")
    assert "Added: south.\nRemoved: north." in succeed(
        "site", "trust", east, "--roster", sites / "second"
    )
    assert classifier(east).peers == ["west"]
    assert "is older" in call("site", "trust", east, "--roster", sites / "first")[0]
    assert "has removed" in call("site", "receive", east, sites / "north.fktke")[0]
    (sites / "forged").write_bytes((sites / "second").read_bytes().replace(b'"south"', b'"mole"'))
    assert "was changed" in call("site", "trust", east, "--roster", sites / "forged")[0]


def test_a_roster_survives_other_line_ends_and_no_other_change(sites):
    succeed("coordinator", "register", sites / "hub", "north", sites / "north/site.pub")
    succeed("coordinator", "roster", sites / "hub", "--out", roster := sites / "roster")
    roster.write_bytes(roster.read_bytes().replace(b"\n", b" \r\n") + b"\r\n")
    assert "Added: north" in succeed("site", "trust", sites / "east", "--roster", roster)
    roster.write_bytes(roster.read_bytes().replace(b"north", b"south"))
    assert "was changed" in call("site", "trust", sites / "east", "--roster", roster)[0]


def test_a_roster_of_another_coordinator_is_refused(sites):
    other = sites / "other"
    succeed(
        "coordinator", "init", other, f"--labels={sites}/hub/labels.txt", f"--set=encoder={TINY}"
    )
    succeed("coordinator", "register", other, "north", sites / "north/site.pub")
    succeed("coordinator", "roster", other, "--out", sites / "roster")
    assert (
        "not signed by this"
        in call("site", "trust", sites / "east", "--roster", sites / "roster")[0]
    )


@pytest.fixture
def twin(tmp_path):
    """An encoder with the invited one's vocabulary, and so with the same probes."""
    return support.save_untrained("bert", tmp_path / "twin")


def test_another_encoder_is_refused_at_the_site_and_by_its_peers(sites, twin, monkeypatch):
    options = [
        f"--invitation={sites}/hub/invitation.json",
        "--name=far",
        f"--data={sites}/fed/clients/east.csv",
    ]
    refusal = call("site", "init", sites / "far", *options, f"--set=encoder_folder={twin}")[0]
    assert "computes other embeddings" in refusal
    configure(sites / "north", encoder_folder=twin)
    with monkeypatch.context() as careless:
        careless.setattr("fktke_flwr.deployment.site_folder.are_alike", lambda *samples: True)
        broadcast(sites / "north")
    assert "another encoder" in call("site", "receive", sites / "east", sites / "north.fktke")[0]


def test_a_copy_of_the_encoder_is_the_same_encoder(sites, tiny):
    tiny.save(sites / "copy")
    shutil.copy(sites / "fed/clients/west.csv", sites / "fed/clients/far.csv")
    join(sites, "far", f"--set=encoder_folder={sites}/copy")
    succeed("site", "trust", sites / "east", "far", sites / "far/site.pub")
    assert "Took in far" in succeed("site", "receive", sites / "east", broadcast(sites / "far"))


def test_an_invitation_or_a_key_that_an_editor_has_saved_is_read_or_named(sites):
    invitation, key = sites / "east/invitation.json", sites / "east/peers/north.pub"
    content = json.loads(invitation.read_text())
    invitation.write_bytes(codecs.BOM_UTF8 + json.dumps(content, sort_keys=True).encode())
    key.write_bytes(codecs.BOM_UTF8 + key.read_bytes() + b"\r\n")
    succeed("site", "receive", sites / "east", sites / "north.fktke")
    content["public_set"]["labels"] = dict(reversed(content["public_set"]["labels"].items()))
    invitation.write_text(json.dumps(content))
    assert "sorting its keys; ask the coordinator" in call("site", "status", sites / "east")[0]


@pytest.mark.parametrize("name", ["invitation.json", "site.toml", "peers/north.pub"])
def test_a_huge_file_is_refused_unread(sites, name):
    with Path(sites / "east" / name).open("r+b") as file:
        file.truncate(8_000_000_000)
    assert "is too large" in call("site", "receive", sites / "east", sites / "north.fktke")[0]
