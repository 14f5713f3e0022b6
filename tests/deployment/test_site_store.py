"""What a site's operator did stays done."""

import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import fktke_flwr
from fktke_flwr.deployment.protocol import PublicSet
from fktke_flwr.deployment.site_client import SiteClient
from fktke_flwr.deployment.site_folder import SiteFolder
from fktke_flwr.memory.store import MemoryStore
from tests.deployment.messages import INVITED, OTHER, message, with_config
from tests.support import call

CORRECTED = "Stiff upper lip"


def deliver(site, public_set=INVITED, peers=("ann", "bob"), **config):
    sent = message(public_set, peers, prompt_tokens=0)
    sent = with_config(sent, public_set=public_set.model_dump_json(), **config)
    assert SiteClient(site, 7).evaluate(*sent)[2] == {"ticket": "t"}
    return fktke_flwr.load(site.store / "current")


def add_a_row(federation):
    with (federation / "clients" / "east.csv").open("a") as table:
        table.write("Sore eye,eye\n")


def test_a_classifier_in_use_survives_retraining_with_its_corrections(make_site, federation):
    site = make_site(share_scores=True, strategies="fktke,fktke-paper")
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


@pytest.mark.parametrize("change", ["correct", "forget"])
def test_a_change_during_a_retraining_lands_in_the_new_memory(make_site, federation, change):
    site = make_site()
    in_use, old = deliver(site), (site.store / "current").resolve()
    arguments = {"correct": (CORRECTED, "birth"), "forget": ("bob",)}[change]
    add_a_row(federation)
    is_writing, write = threading.Event(), MemoryStore.write

    def write_and_tell(store, fitted):
        is_writing.set()
        write(store, fitted)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setattr(MemoryStore, "write", write_and_tell)
        retraining = pool.submit(deliver, site)
        assert is_writing.wait(300)  # The run has read the old memory by now.
        getattr(in_use, change)(*arguments)
    new = retraining.result()
    assert not old.exists()
    assert (new.predict([CORRECTED]) == ["birth"]) if change == "correct" else new.peers == ["ann"]


def test_a_store_in_the_home_folder_stays_there_when_flower_moves_the_home(
    make_site, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    site = make_site(store="~/store").with_full_paths()
    monkeypatch.setenv("HOME", str(tmp_path / "flowers"))
    assert site.store == tmp_path / "home" / "store"


def test_a_copy_that_followed_links_works_and_keeps_its_changes(make_site, federation, tmp_path):
    original = make_site()
    deliver(original).forget("bob")
    restored = SiteFolder.open(shutil.copytree(original.folder, tmp_path / "restored"))
    assert not (restored.store / "current").is_symlink()
    fktke_flwr.load(restored.store / "current").correct(CORRECTED, "birth")
    deliver(restored)
    add_a_row(federation)
    predictor = deliver(restored)
    assert (predictor.peers, predictor.predict([CORRECTED])) == (["ann"], ["birth"])


def test_a_label_can_be_dropped_and_its_correction_waits_for_it(make_site):
    site = make_site(accept_public_sets=True)
    wider = PublicSet(texts=INVITED.texts, labels={"accident": ""} | INVITED.labels)
    in_use = deliver(site, wider)
    in_use.correct("Fell off a ladder", "accident")
    in_use.correct(CORRECTED, "birth")
    in_use.forget("bob")

    narrower = deliver(site)
    assert narrower.labels == list(INVITED.labels)
    assert (narrower.peers, narrower.predict([CORRECTED])) == (["ann"], ["birth"])
    assert [trace.label for trace in narrower.traces("fell off a ladder")] == ["accident"]
    assert deliver(site, wider).predict(["Fell off a ladder"]) == ["accident"]


def test_texts_taken_out_of_the_public_set_can_be_erased(make_site, invitation, tmp_path):
    site = make_site(accept_public_sets=True)
    deliver(site)
    deliver(site, OTHER)
    terms = invitation.terms.model_copy(update={"fingerprint": OTHER.fingerprint})
    invitation.model_copy(update={"public_set": OTHER, "terms": terms}).write(tmp_path / "new.json")
    code, out, _ = call("withdraw", site.folder, "--all-but", tmp_path / "new.json")
    assert (code, out) == (0, "Erased 60 texts. Memories changed: 1.\n")
    assert MemoryStore(site.store / "current").read().heard.claims.texts == OTHER.texts
    assert not site.received_public_set.exists()


def test_the_log_names_absent_peers_and_the_score_of_the_replaced_classifier(make_site):
    site = make_site()
    deliver(site)
    [first] = re.findall(r"accuracy ([\d.]+%), and with", (site.store / "progress.log").read_text())
    deliver(site, peers=["ann"], absent='["bob"]')
    log = (site.store / "progress.log").read_text()
    assert "no broadcast came from 'bob'" in log
    assert f"the classifier that this one replaces has an accuracy of {first}" in log


def test_a_deletion_reaches_both_copies_that_following_links_has_made(make_site, tmp_path):
    site = make_site()
    trace = deliver(site).correct(CORRECTED, "birth")
    store = shutil.copytree(site.store, tmp_path / "restored")
    fktke_flwr.load(store / "current").delete_trace(trace.id)
    holds = [CORRECTED.encode() in one.read_bytes() for one in store.glob("*/memory.safetensors")]
    assert holds == [False] * 3  # The third is what a rollback would return to.
