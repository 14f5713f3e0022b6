"""A site's guards and its store, given messages as the relay writes them."""

import json

import numpy as np
import pytest
from flwr.app import Context, RecordDict

import fktke_flwr
from fktke_flwr.app.client_app import _client
from fktke_flwr.deployment.coordinator import Coordinator
from fktke_flwr.deployment.protocol import Invitation, PublicSet, Terms
from fktke_flwr.deployment.site_client import SiteClient
from fktke_flwr.deployment.site_folder import SiteFolder
from fktke_flwr.deployment.site_store import audited_context, prepare_site
from fktke_flwr.errors import FktkeError
from fktke_flwr.settings import SharedSettings
from fktke_flwr.simulation.audit import audit
from tests.support import LABELS, TINY, public_texts

INVITED = PublicSet(texts=public_texts(), labels=dict.fromkeys(LABELS, ""))
OTHER = PublicSet(texts=public_texts()[:100], labels=INVITED.labels)


@pytest.fixture
def invitation(federation, tmp_path):
    values = {"address": "localhost:8443", "settings": {"encoder": TINY}}
    files = str(federation / "public.csv"), "text", federation / "labels.txt"
    return Coordinator.create(tmp_path / "coordinator", values, *files).invite()


@pytest.fixture
def make_site(invitation, federation, tmp_path):
    def make(**values):
        own = {"data": federation / "clients" / "east.csv", "test": federation / "test.csv"}
        return SiteFolder.create(tmp_path / "east", invitation, {"name": "east"} | own | values)[0]

    return make


def message(public_set=INVITED, peers=(), client="east", **settings):
    shared = SharedSettings(**{"encoder": TINY} | settings)
    config = {
        "client": client,
        "round": 1,
        "ticket": "t",
        "terms": Terms(settings=shared, fingerprint=public_set.fingerprint).model_dump_json(),
        "deliveries": json.dumps([[1, list(peers)]] if peers else []),
    }
    shape = len(peers), len(public_set.texts)
    return [np.zeros(shape, np.uint8), np.full(shape, 255, np.uint8)] if peers else [], config


def with_config(sent, **config):
    return sent[0], sent[1] | config


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (message(strategy="fedavg"), "accepts only fktke, fktke-paper, not 'fedavg'"),
        (message(encoder="/etc"), "not the one that it agreed to"),
        (message(client="north"), "calls itself east"),
        (with_config(message(OTHER), public_set=OTHER.model_dump_json()), "accept_public_sets"),
        (with_config(message(), terms='{"version": 2}'), "upgrade fktke"),
        (
            with_config(message(), terms=message()[1]["terms"].replace("seed", "backbone")),
            "backbone",
        ),
    ],
)
def test_a_site_refuses_what_it_has_not_agreed_to_and_logs_its_answer(make_site, sent, cause):
    site = make_site()
    arrays, _, reply = SiteClient(site, 7).fit(*sent)
    assert arrays == []
    assert cause in reply["failure"]
    assert sorted(path.name for path in site.store.iterdir()) == ["progress.log", "sent.jsonl"]
    assert json.loads((site.store / "sent.jsonl").read_text())["values"] == reply


def test_a_supernode_that_is_no_site_opens_no_path_that_the_server_names(run):
    with pytest.raises(FktkeError, match="is no site"):
        _client(Context(1, 1, {"partition-id": 0}, RecordDict(), {"out": str(run)}))


def test_the_cause_of_a_failure_stays_at_the_site(make_site, federation):
    site = make_site()
    with (federation / "clients" / "east.csv").open("a") as table:
        table.write("Sore eye,Mrs Secret\n")
    _, _, reply = SiteClient(site, 7).fit(*message())
    assert reply == {
        "failure": "the site failed; the cause is in the site's own log",
        "ticket": "t",
    }
    assert "Mrs Secret" in (site.store / "progress.log").read_text()


def test_a_public_set_that_comes_with_the_run_is_checked_by_hash_and_kept(make_site):
    site = make_site(accept_public_sets=True)
    prepare_site(site, print)
    seat = SiteClient(site, 7)
    forged = OTHER.model_copy(update={"texts": OTHER.texts[::-1]}).model_dump_json()
    assert "hash" in seat.fit(*with_config(message(OTHER), public_set=forged))[2]["failure"]
    arrays, _, reply = seat.fit(*with_config(message(OTHER), public_set=OTHER.model_dump_json()))
    assert (len(arrays[0]), reply["fingerprint"]) == (100, OTHER.fingerprint)
    assert seat.evaluate(*message(OTHER, ["ann"]))[2] == {"ticket": "t"}
    assert "training" not in (site.store / "progress.log").read_text()


def test_a_classifier_in_use_survives_retraining_with_its_corrections(make_site, federation):
    site = make_site(share_scores=True)
    seat = SiteClient(site, 7)
    assert 0.3 < seat.evaluate(*message(peers=["ann", "bob"]))[2]["accuracy_before"] <= 0.5
    in_use = fktke_flwr.load(site.store / "current")
    in_use.forget("bob")
    first_model = (site.store / "current").resolve()

    with (federation / "clients" / "east.csv").open("a") as table:
        table.write("Sore eye,eye\n")
    seat.fit(*message())
    in_use.correct("Stiff upper lip", "injury")
    assert (site.store / "current").resolve() == first_model

    (federation / "test.csv").unlink()  # That costs the scores, and not the delivery.
    seat.evaluate(*message(peers=["bob", "cem"]))
    assert not first_model.exists()
    assert in_use.peers == ["ann", "cem"]
    assert in_use.predict(["Stiff upper lip"]) == ["injury"]

    arrays, _, reply = seat.fit(*message(strategy="fktke-paper"))
    assert arrays == []
    assert "refuses the run: the client's memory was made by fktke" in reply["failure"]


def test_a_line_added_to_a_sites_file_is_a_setting(make_site):
    site = make_site()
    with (site.folder / "site.toml").open("a") as file:
        file.write('text_column = "Diagnosis"\n')
    assert SiteFolder.open(site.folder).spec.text_column == "Diagnosis"


def test_a_site_with_faulty_files_is_told_all_and_gets_no_folder(make_site, tmp_path):
    (tmp_path / "own.csv").write_text("text,label\nSore eye,eyes\n,eye\n")
    with pytest.raises(
        FktkeError, match=r"(?s)empty in row 3.*no label 'eyes' \(row 2\).*'fedvag'"
    ):
        make_site(data=tmp_path / "own.csv", strategies="fedvag")
    assert not (tmp_path / "east").exists()


def test_an_invitation_whose_texts_were_changed_is_refused(invitation, tmp_path):
    invitation.model_copy(update={"public_set": OTHER}).write(tmp_path / "changed.json")
    with pytest.raises(FktkeError, match="does not match its hash"):
        Invitation.read(tmp_path / "changed.json")


def test_a_private_site_keeps_its_ceiling_its_release_and_its_scores(make_site, federation):
    site = make_site(max_epsilon=5, share_scores=True)
    seat = SiteClient(site, 7)
    assert "sets no epsilon" in seat.fit(*message())[2]["failure"]
    first, count, reply = seat.fit(*message(epsilon=4))
    assert (count, sorted(reply)) == (0, ["fingerprint", "sparse", "ticket"])
    assert seat.evaluate(*message(peers=["ann"], epsilon=4))[2] == {"ticket": "t"}
    np.testing.assert_equal(SiteClient(site, 8).fit(*message(epsilon=4))[0], first)

    with (federation / "clients" / "east.csv").open("a") as table:
        table.write("Sore eye,eye\n")
    arrays, _, reply = seat.fit(*message(epsilon=4))
    assert arrays == []
    assert "the client has max_epsilon=5" in reply["failure"]


def test_a_site_audits_itself_and_spends_nothing(make_site):
    site, said = make_site(), []
    [(_, worst)] = audit([audited_context(site, {"epsilon": 1}, said.append)], None).values()
    assert worst.auc.value < 0.75
    assert "the client has spent epsilon=0.00 on 0 releases" in said
    assert not list(site.store.iterdir())
