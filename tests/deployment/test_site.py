"""What a site accepts, and what it answers."""

import inspect
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from flwr.app import Context, RecordDict

import fktke_flwr
from fktke_flwr.app.client_app import _client, _keep_causes_at_the_site
from fktke_flwr.deployment.invitation import Invitation
from fktke_flwr.deployment.site_client import SiteClient
from fktke_flwr.deployment.site_folder import SiteFolder
from fktke_flwr.deployment.site_service import _require_a_right_clock
from fktke_flwr.deployment.site_store import audited_context
from fktke_flwr.errors import FktkeError
from fktke_flwr.simulation.audit import audit
from tests.deployment.messages import OTHER, message, with_config
from tests.deployment.sites import succeed
from tests.support import call


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (message(strategy="fedavg"), "accepts only fktke, not 'fedavg'"),
        (message(strategy="fktke-paper"), "accepts only fktke, not 'fktke-paper'"),
        (message(encoder="/etc"), "not the one that it agreed to"),
        (message(encoder_prefix="junk"), "another encoder_prefix"),
        (message(client="north"), "calls itself east"),
        (with_config(message(OTHER), public_set=OTHER.model_dump_json()), "accept_public_sets"),
        (with_config(message(), terms='{"version": 4}'), "upgrade fktke"),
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
    assert sorted(path.name for path in site.store.glob("[!.]*")) == ["progress.log", "sent.jsonl"]
    assert json.loads((site.store / "sent.jsonl").read_text())["values"] == reply


def test_a_supernode_that_is_no_site_opens_no_path_that_the_server_names(run):
    with pytest.raises(FktkeError, match="is no site"):
        _client(Context(1, 1, {"partition-id": 0}, RecordDict(), {"out": str(run)}))


def test_the_cause_of_a_failure_stays_at_the_site(make_site, federation):
    site = make_site()
    with (federation / "clients" / "east.csv").open("a") as table:
        table.truncate(0)
        table.write("text,Mrs Secret\n")
    _, _, reply = SiteClient(site, 7).fit(*message())
    assert reply == {
        "failure": "the site failed; the cause is in the site's own log",
        "ticket": "t",
    }
    assert "Mrs Secret" in (site.store / "progress.log").read_text()


def test_a_public_set_that_comes_with_the_run_is_checked_by_hash_and_kept(make_site):
    site = make_site(accept_public_sets=True)
    succeed("site", "prepare", site.folder)
    seat = SiteClient(site, 7)
    forged = OTHER.model_copy(update={"texts": OTHER.texts[::-1]}).model_dump_json()
    assert "hash" in seat.fit(*with_config(message(OTHER), public_set=forged))[2]["failure"]
    arrays, _, reply = seat.fit(*with_config(message(OTHER), public_set=OTHER.model_dump_json()))
    assert (len(arrays[0]), reply["fingerprint"]) == (100, OTHER.fingerprint)
    assert seat.evaluate(*message(OTHER, ["ann"]))[2] == {"ticket": "t"}
    assert (site.store / "progress.log").read_text().count("training") == 1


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
    with pytest.raises(FktkeError, match="was changed"):
        Invitation.read(tmp_path / "changed.json")


def test_a_site_audits_itself_and_spends_nothing(make_site):
    site, said = make_site(), []
    [found] = audit([audited_context(site, {"epsilon": 1}, said.append)], None).values()
    assert found.membership.worst_case.auc.value < 0.75
    assert "after 0 releases, no record has cost more than epsilon=0.00" in said
    assert not list(site.store.iterdir())


def test_an_exception_outside_the_client_does_not_reach_the_coordinator(capsys):
    def fail(*_):
        raise ValueError("Mrs Secret")

    with pytest.raises(FktkeError, match=r"^the site failed") as raised:
        _keep_causes_at_the_site(None, Context(1, 1, {"site": "x"}, RecordDict(), {}), fail)
    assert raised.value.__context__ is None
    assert "Mrs Secret" in capsys.readouterr().err


@pytest.mark.parametrize("invited_settings", [{"strategy": "fktke-paper"}])
def test_the_method_as_printed_needs_the_sites_word(make_site):
    with pytest.raises(FktkeError, match="add --set strategies=fktke-paper"):
        make_site()
    site = make_site(strategies="fktke-paper")
    assert "failure" not in SiteClient(site, 7).fit(*message(strategy="fktke-paper"))[2]


def test_a_site_of_format_1_has_not_opted_into_the_method_as_printed(make_site):
    site = make_site(version=1, strategies="fktke,fktke-paper")
    reply = SiteClient(site, 7).fit(*message(strategy="fktke-paper"))[2]
    assert "accepts only fktke," in reply["failure"]


@pytest.mark.parametrize(("ahead", "cause"), [(10, "1. seconds ahead of"), (-900, "behind")])
def test_a_wrong_clock_is_named(invitation, ahead, cause):
    class Proxy(BaseHTTPRequestHandler):
        offset = 0

        def do_HEAD(self):
            self.send_error(404)

        def date_time_string(self):
            return super().date_time_string(time.time() - self.offset)

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        try:
            address = f"127.0.0.1:{proxy.server_port}"
            plain = invitation.model_copy(update={"address": address, "authority": None})
            _require_a_right_clock(plain)
            Proxy.offset = ahead
            with pytest.raises(FktkeError, match=f"clock is .*{cause}"):
                _require_a_right_clock(plain)
        finally:
            proxy.shutdown()


def test_a_site_with_its_own_names_answers_in_them_and_never_sends_them(
    invitation, federation, tmp_path
):
    table = federation / "clients" / "east.csv"
    table.write_text(table.read_text().replace(",eye\n", ",Sight\n"))
    table.with_suffix(".toml").write_text('data = "east.csv"\n[labels]\nSight = "eye"')
    init = [
        "site",
        "init",
        tmp_path / "east",
        "--name=east",
        f"--invitation={tmp_path}/coordinator/invitation.json",
    ]
    assert "under [labels]" in call(*init, f"--data={table}")[0]
    assert not call(*init, f"--settings={table.with_suffix('.toml')}")[0]
    seat = SiteClient(site := SiteFolder.open(tmp_path / "east"), 7)
    assert seat.fit(*message(prompt_tokens=0))[0]
    assert seat.evaluate(*message(peers=["ann"], prompt_tokens=0))[2] == {"ticket": "t"}
    assert fktke_flwr.load(site.store / "current").predict(["Cataract"], memory=False) == ["Sight"]
    assert "Sight" not in (site.store / "sent.jsonl").read_text()


def test_flowers_private_names_are_where_the_executor_expects_them():
    from fktke_flwr.app import executor

    assert list(inspect.signature(executor.push_message).parameters) == [
        "client",
        "message",
        "context",
    ]
    assert len(inspect.signature(executor.push_task_output).parameters) == 4
    assert executor.AcquireTaskRequest(
        supported_task_types=list(executor.TaskType)
    ).supported_task_types
    assert callable(executor._connect("127.0.0.1:1").AcquireTask)


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_coordinator_gets_a_clear_refusal(make_site, version):
    arrays, config = message()
    config["terms"] = json.dumps(json.loads(config["terms"]) | {"version": version})
    assert "runs an older fktke" in SiteClient(make_site(), 7).fit(arrays, config)[2]["failure"]


def test_a_coordinator_cannot_screen_in_a_sites_place(make_site):
    sent = with_config(message(peers=["ann"], prompt_tokens=0), sparse=True)
    assert "screens its peers itself" in SiteClient(make_site(), 7).evaluate(*sent)[2]["failure"]


@pytest.mark.parametrize("invited_settings", [{"probe_centres": 3}])
def test_a_coordinator_cannot_have_a_class_split_in_several_ways(make_site):
    reply = SiteClient(make_site(), 7).fit(*message(probe_centres=2))[2]
    assert "sends 3 centres of a class or none" in reply["failure"]
