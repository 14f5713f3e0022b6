"""What users stored with a release opens, whole, in every later one.

write_fixtures.py made the folders. If a test here fails, mend the program, not the folders.
"""

import base64
import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import fktke_flwr
from fktke_flwr.deployment.invitation import Invitation
from fktke_flwr.deployment.site_client import SiteClient
from fktke_flwr.deployment.site_folder import SiteFolder
from strategies.messages import Broadcast, Delivery, pack_deliveries
from tests.promises.write_fixtures import (
    CORRECTED_LABEL,
    CORRECTED_TEXT,
    MICRO,
    MICRO_OPTIONS,
    OWN_NAMES,
    answers_of,
)


def read(path):
    return json.loads(Path(path).read_text())


STORED = Path(__file__).with_name("stored")
FIRST_FORMAT = "96ed830"
RELEASES = sorted(path.parent.name for path in STORED.glob("*/answers.json"))
CLIENTS = {one: read(STORED / one / "answers.json")["clients"] for one in RELEASES}
BEFORE_PROBES = {FIRST_FORMAT, "f1d1689"}
PRIVATE = MICRO | {"epsilon": 4, "prompt_tokens": 0}

every_release = pytest.mark.parametrize("release", RELEASES)
since_f1d1689 = pytest.mark.parametrize("release", sorted({*RELEASES} - {FIRST_FORMAT}))
since_d3fb1c0 = pytest.mark.parametrize("release", sorted({*RELEASES} - BEFORE_PROBES))
pytestmark = pytest.mark.usefixtures("stored")


def contents(folder):
    files = [path for path in Path(folder).rglob("[!.]*") if path.is_file()]
    return {path: path.read_bytes() for path in files}


def assert_holds(now, then, where=""):
    """A later release may add fields, and another processor moves the last digits."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{where}/{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for at, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{where}/{at}")
    else:
        assert now == (pytest.approx(then, abs=1e-3) if isinstance(then, float) else then), where


def assert_keeps_the_operators_changes(north):
    assert north.predict([CORRECTED_TEXT]) == [CORRECTED_LABEL]
    assert read("answers.json")["deleted_trace"] not in {trace.id for trace in north.traces()}
    assert "west" not in north.peers
    assert north.standings()["west"]["standing"] == "blocked"


def assert_knows_only_the_name(client, label):
    """An answer needs a trace of its label, and a label that nobody teaches has its name."""
    assert {one.text for one in client.traces(label=label)} <= {"(the label's name)"}


def add_an_example():
    with Path("federation/clients/north.csv").open("a") as table:
        table.write("my login again,password\n")


def held_out():
    """Return each test text's true label. The older releases have these only in their table."""
    with Path("federation/test.csv").open() as table:
        in_the_table = {row["text"]: row["label"] for row in csv.DictReader(table)}
    return read("answers.json").get("true_labels", in_the_table)


def accuracy(told, texts):
    """Return the share of the test texts that get their label, under any of its own names."""
    answers = dict(zip(texts, (one["label"] for one in told["explanations"]), strict=True))
    truths = held_out().items()
    return np.mean([OWN_NAMES.get(answers[text], answers[text]) == true for text, true in truths])


def lasting_traces(told):
    return {
        (one["id"], one["origin"], one["text"], one["label"], *one["peers"])
        for one in told["traces"]
        if one["origin"] in ("public", "example", "correction")
    }


def operators_standings(told):
    standings = {peer: one["standing"] for peer, one in told["standings"].items()}
    return {peer: one for peer, one in standings.items() if one in ("blocked", "vouched for")}


def every_client(*, of_fktke):
    """Choose the clients of the strategy `fktke`, or all others and the exports."""
    chosen = [
        (release, folder)
        for release, clients in CLIENTS.items()
        for folder, told in clients.items()
        if of_fktke == ("traces" in told and not folder.startswith("paper/"))
    ]
    return pytest.mark.parametrize(("release", "folder"), chosen)


@pytest.fixture
def moved(folder, stored, tmp_path):
    """A client's folder, away from its run and with its base model gone."""
    shutil.rmtree(stored / "micro")
    return shutil.copytree(folder, tmp_path / "moved")


@every_client(of_fktke=False)
def test_a_baseline_a_paper_client_and_an_export_answer_exactly_as_they_did(folder, moved):
    then = read("answers.json")
    told = then["clients"][folder]
    for answer in told["explanations"]:
        if answer.get("typicality", 0) is None:  # An export did not tell it.
            del answer["typicality"]
    assert_holds(answers_of(moved, then["texts"]), told)


@every_client(of_fktke=True)
def test_a_client_keeps_what_it_knew_and_is_no_less_accurate(folder, moved):
    recorded = read("answers.json")
    texts, then = recorded["texts"], recorded["clients"][folder]
    now = answers_of(moved, texts)
    for key in ("name", "labels", "peers", "probabilities_without_memory"):
        assert_holds(now[key], then[key], key)
    assert lasting_traces(now) >= lasting_traces(then)
    if "standings" in then:
        assert operators_standings(now) == operators_standings(then)
    assert accuracy(now, texts) >= accuracy(then, texts)
    for trace in then["traces"]:
        if trace["origin"] == "correction":
            assert fktke_flwr.load(moved).predict([trace["text"]]) == [trace["label"]]


@every_release
def test_a_client_keeps_its_operators_changes():
    assert_keeps_the_operators_changes(fktke_flwr.load("run/clients/north"))


@since_d3fb1c0
@pytest.mark.parametrize("folder", ["centres/clients/north", "private-centres/clients/north"])
def test_a_deleted_centre_stays_deleted_through_a_new_change(folder):
    deleted = read("answers.json")["deleted_centres"][folder]

    def assert_is_gone():
        north = fktke_flwr.load(folder)
        assert deleted["id"] not in {one.id for one in north.traces()}
        assert deleted["text"] not in {one.text for one in north.traces(label=deleted["label"])}
        assert north.predict([CORRECTED_TEXT, "help with my refund"]) == [CORRECTED_LABEL, "refund"]

    assert_is_gone()
    fktke_flwr.load(folder).correct("zebra", "parcel")
    assert_is_gone()


@since_d3fb1c0
def test_a_client_answers_and_is_corrected_in_its_own_names():
    folder, texts = "centres/clients/east", ["help with my courier", "help with my refund"]
    assert fktke_flwr.load(folder).predict(texts) == ["Post", "refund"]
    assert fktke_flwr.load(folder, shared_labels=True).predict(texts) == ["parcel", "refund"]
    fktke_flwr.load(folder).correct("zebra", "Lost card")
    assert fktke_flwr.load(folder).predict(["zebra"]) == ["Lost card"]


@every_release
def test_a_memory_takes_new_changes_and_keeps_the_old_ones():
    def reopened():
        return fktke_flwr.load("run/clients/north")

    taught = [trace.id for trace in reopened().traces(label="card", peer="east")]
    reopened().correct("my visa voucher", "parcel")
    reopened().delete_trace(taught[0])
    reopened().vouch("east", trusted=False)
    assert reopened().standings()["east"]["standing"] != "vouched for"
    reopened().vouch("east")
    north = reopened()
    assert north.standings()["east"]["standing"] == "vouched for"
    assert [trace.id for trace in north.traces(label="card", peer="east")] == taught[1:]
    assert north.predict(["my visa voucher", "my debit went wrong"]) == ["parcel", "card"]

    north.forget("east")
    assert reopened().peers == []
    assert_knows_only_the_name(reopened(), "card")
    assert_keeps_the_operators_changes(reopened())


@every_release
def test_a_run_is_continued_with_its_claims_and_its_operators_changes(fktke, release):
    # Without the old public texts, only the stored memory can still know them.
    public = Path("federation/public.csv")
    header, *texts = public.read_text().splitlines()
    before = fktke_flwr.load("run/clients/north").traces(label="card", peer="east")
    kept = [text for text in texts if text != before[0].text]
    public.write_text("\n".join([header, *kept, "my chip trouble"]))
    untouched = contents("run")

    options = ["--out", "next", "--continue-from", "run", "--strategy", "fktke", "--seed", 0]
    printed = fktke("run", "federation", *options, *MICRO_OPTIONS).out

    north = fktke_flwr.load("next/clients/north")
    assert_keeps_the_operators_changes(north)
    taught = {trace.text for trace in north.traces(label="card", peer="east")}
    assert {before[0].text, "my chip trouble"} <= taught
    assert (north.standings()["east"]["standing"] == "vouched for") == (release != FIRST_FORMAT)
    ledger = Path("run/clients/north/privacy.json")
    if release != FIRST_FORMAT:
        noted = read("next/clients/north/privacy.json")["unprotected"]
        assert {*read(ledger)["unprotected"]} < {*noted}
    assert contents("run") == untouched
    assert "next/report.html" in printed


@since_f1d1689
def test_a_stored_private_release_is_sent_again_at_no_cost(release):
    Path("federation/clients/north.toml").write_text("max_epsilon = 5\n")
    as_before = PRIVATE | ({"probe_centres": 0} if release in BEFORE_PROBES else {})
    results = fktke_flwr.run("federation", "next", settings=as_before, continue_from="private")
    assert results["clients"]["north"]["epsilon_spent"] == pytest.approx(4)
    ledgers = [read(f"{run}/clients/north/privacy.json") for run in ("next", "private")]
    assert_holds(ledgers[0]["releases"], ledgers[1]["releases"])
    now, then = (
        pyarrow.parquet.read_table(f"{run}/broadcasts.parquet").to_pydict()
        for run in ("next", "private")
    )
    assert_holds(now, then)


@since_f1d1689
@pytest.mark.parametrize("where", [{"out": "private"}, {"out": "new", "continue_from": "private"}])
def test_a_stored_ledger_still_counts_towards_the_ceiling(where):
    # One release at epsilon=4 fits under this ceiling, and two do not.
    Path("federation/clients/north.toml").write_text("max_epsilon = 5\n")
    add_an_example()
    untouched = contents("private")
    with pytest.raises(fktke_flwr.FktkeError, match="max_epsilon"):
        fktke_flwr.run("federation", settings=PRIVATE, **where)
    assert contents("private") == untouched


@since_f1d1689
@pytest.mark.parametrize("folder", ["run", "private", "deployed", "comparison", "comparison/qkt"])
def test_a_report_is_written_from_stored_results(folder):
    page = fktke_flwr.report(folder).read_text()
    for results in map(read, Path(folder).glob("**/results.json")):
        accuracy = results["summary"]["accuracy_after"]
        assert all(name in page for name in results["clients"])
        assert accuracy is None or f"{100 * accuracy:.1f}" in page


@since_d3fb1c0
def test_align_finds_the_shared_classes_in_a_stored_run(fktke):
    pairs = csv.reader(fktke("align", "centres").out.splitlines()[1:])
    assert sorted(row[:4] for row in pairs) == [
        ["east", "parcel", "north", "parcel"],
        ["north", "password", "west", "password"],
    ]


@since_f1d1689
def test_a_comparison_repeats_the_runs_of_older_methods_and_keeps_them_whole(fktke):
    stored = contents("comparison/ridge")
    options = ["--out", "comparison", "--strategies", "ridge", *MICRO_OPTIONS]
    fktke("compare", "federation", *options, "--set=ridge_penalty=0.01")  # The stored setting.
    assert contents("comparison/ridge/earlier/1") == {
        "comparison/ridge/earlier/1" / path.relative_to("comparison/ridge"): content
        for path, content in stored.items()
    }
    assert read("comparison/ridge/results.json")["summary"]["macro_f1_after"] > 0


def join_the_exchange(fktke, name):
    """Make a new site in the folder `name`, on the terms of the stored exchange by files."""
    options = ["--name", name, "--data", f"no-public/clients/{name}.csv"]
    options += ["--settings", "no-public/clients/east.toml"] if name == "east" else []
    return fktke("site", "init", name, "--invitation", "by-files/north/invitation.json", *options)


def recall(site, label):
    texts = [text for text, true in held_out().items() if true == label]
    return fktke_flwr.load(f"{site}/store/current").score(texts, [label] * len(texts))


def costs():
    ledger = read("by-files/north/store/privacy.json")
    paid = [[one[key] for key in ("epsilon", "delta", "noise")] for one in ledger["releases"]]
    return paid, ledger["unprotected"]


@since_d3fb1c0
def test_a_site_learns_from_a_stored_file_that_it_had_not_received(fktke):
    before = costs()
    assert_knows_only_the_name(fktke_flwr.load("by-files/north/store/current"), "refund")
    fktke("site", "receive", "by-files/north", "by-files/west.fktke")
    north = fktke_flwr.load("by-files/north/store/current")
    assert north.peers == ["east", "west"]
    assert [one.peers for one in north.traces(label="refund")] == [("west",)]
    assert recall("by-files/north", "refund") >= 0.75
    assert recall("by-files/north", "card") >= 0.75
    assert costs() == before


@since_d3fb1c0
@pytest.mark.parametrize("sender", ["north", "east", "west"])
def test_a_site_shows_the_claims_of_a_stored_file(fktke, sender):
    printed = fktke("site", "show", "by-files/north", f"by-files/{sender}.fktke").out
    claims = list(csv.DictReader(printed.splitlines()))
    assert list(claims[0])[:3] == ["text", "label", "confidence"]


@since_d3fb1c0
def test_a_sites_next_broadcast_costs_nothing_and_teaches_a_peer(fktke):
    join_the_exchange(fktke, "north")  # No key is committed, so the site gets this one's.
    for name in ("site.key", "site.pub"):
        shutil.copy(f"north/{name}", "by-files/north")
    before = costs()
    fktke("site", "broadcast", "by-files/north", "--out", "by-files/north.fktke")
    assert costs() == before

    join_the_exchange(fktke, "east")
    fktke("site", "trust", "east", "north", "by-files/north/site.pub")
    fktke("site", "receive", "east", "by-files/north.fktke")
    east = fktke_flwr.load("east/store/current", shared_labels=True)
    assert east.peers == ["north"]
    # This untrained model hardly tells passwords from the name "refund", which nobody teaches.
    texts = [text for text, true in held_out().items() if true == "password"]
    assert east.labels[2:] == ["password", "refund"]
    assert east.predict_proba(texts)[:, :3].argmax(axis=1).tolist() == [2] * 4


def seat():
    return SiteClient(SiteFolder.open(Path("site")), 2)


def message(peers=()):
    """What the stored coordinator tells its site. Each peer calls every text a refund."""
    invitation = read("coordinator/invitation.json")
    size = len(invitation["public_set"]["texts"])
    said = Broadcast(np.full(size, 3, np.uint8), np.full(size, 200, np.uint8))
    arrays, manifest = pack_deliveries([Delivery(1, dict.fromkeys(peers, said))] if peers else [])
    return arrays, {
        "client": "north",
        "round": 1,
        "ticket": "ticket",
        "terms": json.dumps(invitation["terms"] | {"version": 3}),
        "deliveries": manifest,
    }


@since_f1d1689
def test_a_site_answers_a_new_run_with_its_stored_release_and_keeps_its_correction():
    ledger, log = read("site/store/privacy.json"), Path("site/store/sent.jsonl").read_text()
    [paid_for] = ledger["releases"]

    arrays, _, reply = seat().fit(*message())
    assert "failure" not in reply
    sent = [base64.urlsafe_b64decode(paid_for[part]) for part in ("labels", "confidences")]
    assert [array.tobytes() for array in arrays[:2]] == sent
    assert "failure" not in seat().evaluate(*message(["south"]))[2]

    assert_holds(read("site/store/privacy.json")["releases"], [paid_for])
    longer_log = Path("site/store/sent.jsonl").read_text()
    assert longer_log.startswith(log)
    assert longer_log.count("\n") == log.count("\n") + 2
    north = fktke_flwr.load("site/store/current")
    assert north.peers == ["east", "south"]
    assert north.predict([CORRECTED_TEXT]) == [CORRECTED_LABEL]


def test_a_stored_invitation_keeps_its_checksum_and_lets_no_run_ask_for_probes():
    stored = read("site/invitation.json")
    as_released = "a341615b74cbad12655f879d96bfe456"
    assert Invitation.read(Path("site/invitation.json")).checksum == as_released

    arrays, config = message(["south"])
    stored["terms"]["settings"]["probe_centres"] = 3
    config["terms"] = json.dumps(stored["terms"] | {"version": 3})
    assert len(seat().fit([], config | {"deliveries": "[]"})[0]) == 2
    assert "failure" not in seat().evaluate(arrays, config)[2]
    assert len(read("site/store/privacy.json")["releases"]) == 1


@since_d3fb1c0
def test_a_stored_invitation_with_probes_keeps_its_checksum(fktke):
    _, signed = Path("by-files/north.fktke").read_text().split("\n", 1)
    assert json.loads(signed)["invitation"] in join_the_exchange(fktke, "east").out


@since_f1d1689
def test_a_site_counts_every_row_that_it_has_at_the_upgrade_as_spent(fktke):
    def status():
        return json.loads(fktke("site", "status", "site", "--format", "json").out)

    add_an_example()
    assert [status()[key] for key in ("epsilon", "records_sent", "records_waiting")] == [4, 22, 0]
    assert "failure" not in seat().fit(*message())[2]
    assert len(read("site/store/privacy.json")["releases"]) == 1
    with Path("federation/clients/north.csv").open("a") as table:
        table.write("my login once more,password\n")
    assert status()["records_waiting"] == 1


@since_f1d1689
def test_an_older_site_does_not_take_a_replaced_invitation_for_its_terms():
    invitation = read("site/invitation.json")
    invitation["terms"]["settings"]["epsilon"] = 9.0
    Path("site/invitation.json").write_text(json.dumps(invitation))
    assert "epsilon: 4 -> 9" in seat().fit(*message())[2]["failure"]


@since_f1d1689
def test_a_coordinator_keeps_its_invitation_and_its_register(fktke):
    invitation, register = read("coordinator/invitation.json"), read("coordinator/sites.json")
    Path("coordinator/invitation.json").unlink()
    fktke("coordinator", "invite", "coordinator")
    assert_holds(read("coordinator/invitation.json"), invitation)
    fktke("coordinator", "revoke", "coordinator", "east")
    assert read("coordinator/sites.json")["sites"] == {"north": register["sites"]["north"]}


@since_f1d1689
def test_a_stored_invitation_admits_a_new_site(fktke):
    options = ["--name", "west", "--data", "federation/clients/west.csv"]
    fktke("site", "init", "west", "--invitation", "coordinator/invitation.json", *options)
    assert_holds(read("west/invitation.json"), read("coordinator/invitation.json"))
