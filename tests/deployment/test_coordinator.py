import json
import socket

import pytest

from fktke_flwr.deployment import control, keys
from fktke_flwr.deployment.coordinator import Coordinator
from fktke_flwr.deployment.coordinator_service import serve_link
from fktke_flwr.deployment.invitation import Invitation
from fktke_flwr.deployment.protocol import shared_scores
from fktke_flwr.errors import FktkeError
from fktke_flwr.processes.environment import free_port
from fktke_flwr.runs import run_folder
from fktke_flwr.settings import DeployedSettings


@pytest.fixture
def create(federation, tmp_path):
    def make(**values):
        values = {"address": "fed.example.org:8443", "control_port": free_port()} | values
        files = str(federation / "public.csv"), "text", federation / "labels.txt"
        return Coordinator.create(tmp_path / "coordinator", values, *files)

    return make


def test_a_federation_is_secure_by_default_and_its_invitation_holds_no_secret(create):
    coordinator = create()
    invitation = coordinator.invite()
    assert invitation.authentication
    assert "BEGIN CERTIFICATE" in invitation.authority
    assert "PRIVATE" not in (coordinator.folder / "invitation.json").read_text()
    assert coordinator.folder.stat().st_mode & 0o777 == 0o700
    assert Coordinator.open(coordinator.folder) == coordinator
    with pytest.raises(FktkeError, match="not empty"):
        create()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"address": "fed.example.org"}, "host name or IPv4 address and a port"),
        ({"address": "a; root /:80"}, "host name or IPv4 address and a port"),
        ({"tls": False}, "authenticates only over TLS"),
        ({"settings": {"quorum": 1}}, "needs two sites"),
    ],
)
def test_an_unsound_federation_is_refused_before_anything_is_written(
    create, tmp_path, values, cause
):
    with pytest.raises(FktkeError, match=cause):
        create(**values)
    assert not (tmp_path / "coordinator").exists()


def test_only_a_public_key_under_a_plain_name_is_registered(create, tmp_path):
    coordinator, private, public = create(), tmp_path / "site.key", tmp_path / "site.pub"
    keys.create_site_key(private, public)
    for name, key, cause in [
        ("north", private, "must stay at its site"),
        ("north", coordinator.folder / "ca.crt", r"is not a site\.pub"),
        ("north;south", public, "letters, digits"),
        ("north", public, "SuperLink is not running"),
    ]:
        with pytest.raises(FktkeError, match=cause):
            control.register(coordinator, name, key)
    assert coordinator.sites() == {}


def test_another_federations_superlink_on_the_same_port_is_left_alone(create):
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"localhost:{free_port()}"
        coordinator = create(address=address, control_port=other.getsockname()[1])
        assert not coordinator.is_serving
        with coordinator.serving():
            assert coordinator.is_serving
            with pytest.raises(FktkeError, match="running already"):
                serve_link(coordinator, print)
        with pytest.raises(FktkeError, match="is taken"):
            serve_link(coordinator, print)
        coordinator.change_register(sites={"north": "1", "south": "2"})
        control.revoke(coordinator, "north")
        assert coordinator.sites() == {"south": "2"}
        with pytest.raises(FktkeError, match="SuperLink is not running"):
            control.describe_sites(coordinator)


def test_a_run_is_not_caught_up_with_what_a_replaced_key_said(create, tmp_path):
    coordinator, out = create(), tmp_path / "run"

    def begin(sites, **changes):
        coordinator.change_register(sites=sites)
        notice = run_folder.begin(out, control.plan_of_run(coordinator, changes, False))
        (out / "broadcasts.parquet").touch()
        return notice

    begin({"north": "1", "south": "2"})
    assert "resuming" in begin({"north": "1", "south": "2"}, round_timeout=9)
    assert "moved" in begin({"north": "1", "south": "3"})


def test_a_misspelt_setting_is_answered_with_those_of_its_table(create):
    folder = create().folder
    with (folder / "coordinator.toml").open("a") as file:
        file.write("round_timout = 5\n")
    with pytest.raises(FktkeError, match=r"'settings\.round_timout'.* quorum, round_timeout"):
        Coordinator.open(folder)


def test_a_key_that_others_can_read_is_refused(tmp_path):
    keys.create_site_key(tmp_path / "site.key", tmp_path / "site.pub")
    (tmp_path / "site.key").chmod(0o640)
    with pytest.raises(FktkeError, match="chmod 600"):
        keys.require_private(tmp_path / "site.key")


def test_only_shares_count_as_a_sites_scores():
    said = {"accuracy_after": 0.5, "forgetting": float("nan"), "edit_rate": "[b]", "other": 0.1}
    kept = {key: value for key, value in shared_scores(said).items() if value is not None}
    assert kept == {"accuracy_after": 0.5}


def test_a_checksum_covers_what_an_invitation_says_and_not_its_spacing(create, federation):
    (federation / "labels.txt").write_text('eye\tZo\xeb\'s "eye" \U0001f441\nbirth\n')
    coordinator = create(settings=DeployedSettings())
    invitation, path = coordinator.invite(), coordinator.folder / "invitation.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=4, ensure_ascii=False))
    assert Invitation.read(path).checksum == invitation.checksum
    path.write_text(path.read_text().replace('"seed": 0', '"seed": 1'))
    assert Invitation.read(path).checksum != invitation.checksum


def test_inviting_again_keeps_an_older_invitation_until_its_terms_change(create, tmp_path):
    coordinator = create()
    path, newer = coordinator.folder / "invitation.json", coordinator.invite()
    stored = json.loads(path.read_text())
    del stored["terms"]["settings"]["seed"]  # As if a later release had added this setting.
    path.write_text(json.dumps(stored))
    (coordinator.folder / "issued.json").unlink()
    older = Invitation.read(path)
    assert coordinator.invite().checksum == older.checksum != newer.checksum
    older.copy_to(tmp_path / "copy.json")
    assert Invitation.read(tmp_path / "copy.json").checksum == older.checksum
    (coordinator.folder / "labels.txt").write_text("eye\nbirth\n")
    assert coordinator.invite().checksum not in (older.checksum, newer.checksum)
