"""nginx, a SuperLink and three SuperNodes over TLS."""

import http.client
import json
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pyarrow.parquet
import pytest

import fktke_flwr
from experiments.deploy_local import require_equal_predictions
from experiments.local_deployment import COORDINATOR, LocalDeployment
from fktke_flwr.deployment.coordinator import Coordinator
from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.results import read_results
from fktke_flwr.files import cache_folder
from fktke_flwr.processes.environment import free_port
from fktke_flwr.processes.superlink import superlink_at, write_app
from tests.deployment.sites import succeed
from tests.support import HOLDINGS, TINY, needs

pytestmark = needs("nginx")
SENT_SERVER = """
import pathlib
from flwr.app import Message, RecordDict
from flwr.serverapp import ServerApp

server = ServerApp()

@server.main()
def main(grid, context):
    messages = [Message(RecordDict(), node, "query") for node in grid.get_node_ids()]
    pathlib.Path({replies!r}).write_text(str(len(list(grid.send_and_receive(messages)))))
"""


class QuickDeployment(LocalDeployment):
    def fktke(self, party, verb, *arguments):
        """Make each folder in this process, which has imported torch already."""
        if verb != "init":
            return super().fktke(party, verb, *arguments)
        return succeed(*self.command(party, verb, *arguments)[1:])

    def for_each_site(self, work):
        list(map(work, self.names))


@contextmanager
def brought_up(folder, federation):
    with QuickDeployment(folder, federation, cache=cache_folder()) as local:
        local.bring_up(f"localhost:{free_port()}", [f"--set=encoder={TINY}", "--no-epsilon"])
        yield local
        local.stop(*(name for name, one in local.services.items() if one.poll() is not None))
        family = processes_of(local)
    assert family
    assert not [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture(scope="module")
def deployment(run, shared_federation, tmp_path_factory):
    """No test may stop or revoke its sites. They find their editors in the cache of `run`."""
    with brought_up(tmp_path_factory.mktemp("deployment"), shared_federation) as local:
        yield local


def processes_of(deployment):
    services = [psutil.Process(service.pid) for service in deployment.services.values()]
    return [member for one in services for member in one.children(recursive=True)]


def run_in(deployment, out, *options):
    return deployment.fktke(COORDINATOR, "run", f"--out={deployment.folder / out}", *options)


def status_of(deployment, port, path):
    trust = ssl.create_default_context(cafile=deployment.folder / COORDINATOR / "ca.crt")
    connection = http.client.HTTPSConnection("localhost", port, context=trust)
    connection.request("POST", path, b"", {"Content-Type": "application/protobuf"})
    return connection.getresponse().status


def test_the_control_api_is_not_reachable_through_the_proxy(deployment):
    config = Coordinator.open(deployment.folder / COORDINATOR).config
    published = int(config.listen.rpartition(":")[2])
    assert status_of(deployment, config.control_port, "/v1/control/list-nodes") == 200
    assert status_of(deployment, published, "/v1/fleet/pull-messages") == 401
    for start in ("/v1", "/v1/fleet/..", "/v1/fleet/%2e%2e", "/v1/fleet/%252e%252e", "//v1"):
        assert status_of(deployment, published, f"{start}/control/list-nodes") == 404


def test_all_listens_on_loopback_and_keys_are_private(deployment):
    sockets = [one for member in processes_of(deployment) for one in member.net_connections()]
    assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
    keys = list(deployment.folder.glob("*/*.key"))
    assert len(keys) >= 5
    assert {key.stat().st_mode & 0o777 for key in keys} == {0o600}


def test_an_app_that_the_coordinator_sends_never_runs_at_a_site(deployment, tmp_path):
    """Its ServerApp runs at the coordinator, and waits until every site has answered."""
    coordinator = Coordinator.open(deployment.folder / COORDINATOR)
    with superlink_at(
        coordinator.config.control_port, coordinator.authority, tmp_path / "log"
    ) as link:
        app = write_app(
            link.scratch / "app", {}, {"serverapp": "sent:server", "clientapp": "marker:app"}
        )
        (app / "marker.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w')\napp = None")
        (app / "sent.py").write_text(SENT_SERVER.format(replies=str(tmp_path / "replies")))
        link.wait(link.submit(app, {}), lambda: None)
    assert (tmp_path / "replies").read_text() == "3"
    assert not (tmp_path / "marker").exists()


def test_an_unregistered_key_is_refused(deployment):
    deployment.create_site("stranger", "east")
    with pytest.raises(FktkeError, match="refuses this key"):
        deployment.fktke("stranger", "start")


@pytest.mark.soak
def test_sites_refuse_a_strategy_that_they_have_not_listed(deployment):
    with pytest.raises(FktkeError, match="no quorum: the run needs 2 sites and has 0") as failure:
        run_in(deployment, "refused", "--set=strategy=fktke-paper")
    for name in HOLDINGS:
        cause = "the site accepts only fktke, not 'fktke-paper'"
        assert f"client {name}: the site refuses the run: {cause}" in str(failure.value)
        deployment.await_line(name, cause)


def test_a_run_gives_the_simulations_answers(deployment, run, shared_federation):
    run_in(deployment, "run")
    assert read_results(deployment.folder / "run")["left_out"] == {}
    require_equal_predictions(deployment, run, shared_federation)


# Flower takes a minute to notice a killed node, and as long again before it lets that node back in.
@pytest.mark.soak
@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_sites_are_lost_catch_up_and_are_revoked(run, shared_federation, tmp_path, ending):
    with brought_up(tmp_path, shared_federation) as deployment:
        lose_a_site_in_mid_round(deployment, ending)
        restart_and_catch_up(deployment, run, shared_federation)
        revoke_a_site(deployment)
        revoke_a_site_while_the_superlink_is_down(deployment)


def lose_a_site_in_mid_round(deployment, ending):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_in, deployment, "run")
        deployment.await_line("west", "working on the run")
        if ending == "killed":
            west = psutil.Process(deployment.services["west"].pid)
            for process in [*west.children(recursive=True), west]:
                process.kill()
        deployment.stop("west")
    assert "Left out: west." in running.result().stderr
    results = read_results(deployment.folder / "run")
    assert list(results["left_out"]) == ["west"]
    assert results["summary"]["accuracy_after"] is None  # No site chose to share it.
    assert "the sites keep those" in (deployment.folder / "run" / "report.html").read_text()
    assert fktke_flwr.load(deployment.classifier("east")).peers == ["north"]
    assert not deployment.classifier("west").exists()


def restart_and_catch_up(deployment, run, shared_federation):
    deployment.stop(COORDINATOR)
    deployment.start(COORDINATOR)
    config = deployment.folder / "west" / "site.toml"
    config.write_text(config.read_text().replace("share_scores = false", "share_scores = true"))
    deployment.start("west")
    deployment.await_line("west", "connected as")
    assert fktke_flwr.load(deployment.classifier("east")).peers == ["north"]

    assert "resuming" in run_in(deployment, "run").stderr

    results = read_results(deployment.folder / "run")
    assert results["left_out"] == {}
    shared = {name: scores["accuracy_after"] for name, scores in results["clients"].items()}
    simulated = read_results(run)["clients"]["west"]["accuracy_after"]
    assert shared == {"east": None, "north": None, "west": simulated}
    require_equal_predictions(deployment, run, shared_federation)
    for name in ("probes.parquet", "broadcasts.parquet"):
        deployed, simulated = (
            pyarrow.parquet.read_table(out / name) for out in (deployment.folder / "run", run)
        )
        assert deployed.equals(simulated)

    log = (deployment.folder / "east" / "store" / "sent.jsonl").read_text().splitlines()
    (_, levels, *_), again = [entry["arrays"] for entry in map(json.loads, log) if entry["arrays"]]
    assert again[1] == levels
    relayed = [row["confidence"] for row in deployed.to_pylist() if row["client"] == "east"]
    assert relayed == [level / 255 for level in levels]


def revoke_a_site(deployment):
    deployment.fktke(COORDINATOR, "revoke", "north")
    assert deployment.services["north"].wait(300) == 1
    assert "refuses this key" in deployment.said("north")
    assert deployment.fktke(COORDINATOR, "status").stdout == "east: connected\nwest: connected\n"
    with pytest.raises(FktkeError, match="was revoked"):
        deployment.fktke(COORDINATOR, "register", "north", deployment.folder / "north/site.pub")


def revoke_a_site_while_the_superlink_is_down(deployment):
    deployment.stop(COORDINATOR)
    deployment.await_line("east", "cannot reach the coordinator")
    deployment.fktke(COORDINATOR, "revoke", "west")
    deployment.start(COORDINATOR)
    assert deployment.services["west"].wait(300) == 1
    assert "refuses this key" in deployment.said("west")
