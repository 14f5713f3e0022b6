"""A site never gives more than it has agreed to."""

import shutil

import numpy as np
import pytest

from fktke_flwr.deployment.coordinator import Coordinator
from fktke_flwr.deployment.protocol import Invitation
from fktke_flwr.deployment.site_client import SiteClient
from fktke_flwr.privacy.ledger import Ledger
from tests.deployment.messages import OTHER, message, with_config
from tests.support import TINY, call

under_epsilon = pytest.mark.parametrize("invited_settings", [{"epsilon": 4}])


def broadcast(site, **settings):
    arrays, _, reply = SiteClient(site, 7).fit(*message(prompt_tokens=0, **settings))
    return reply.get("failure") or arrays


@pytest.mark.parametrize(
    ("flags", "epsilon", "said"),
    [([], 4, "with epsilon=4 and"), (["--no-epsilon"], None, "no formal privacy guarantee")],
)
def test_a_new_federation_is_private_unless_told_otherwise_and_its_sites_hear_which(
    federation, tmp_path, flags, epsilon, said
):
    shared = [f"--public={federation}/public.csv", f"--labels={federation}/labels.txt"]
    options = ["--address=localhost:8443", f"--set=encoder={TINY}", *shared, *flags]
    assert said in call("coordinator", "init", tmp_path / "hub", *options)[1]
    invitation = tmp_path / "hub" / "invitation.json"
    assert Invitation.read(invitation).terms.settings.epsilon == epsilon
    own = [f"--invitation={invitation}", "--name=east", f"--data={federation}/clients/east.csv"]
    assert said in call("site", "init", tmp_path / "east", *own)[1]


@under_epsilon
@pytest.mark.parametrize("looser", [{}, {"epsilon": 4.5}, {"epsilon": 4, "delta": 1e-3}])
def test_no_run_can_loosen_the_invitation(make_site, looser):
    site = make_site(max_epsilon=100)
    assert "looser terms need a new invitation" in broadcast(site, **looser)
    assert Ledger(site.store).spent() == 0


@under_epsilon
def test_asking_again_on_other_terms_does_not_get_past_the_invitation(make_site):
    site = make_site(accept_public_sets=True)
    first = broadcast(site, epsilon=4)
    assert "past the invitation's epsilon=4" in broadcast(site, epsilon=3.9)
    elsewhere = with_config(message(OTHER, epsilon=4), public_set=OTHER.model_dump_json())
    assert "past the invitation's" in SiteClient(site, 7).fit(*elsewhere)[2]["failure"]
    np.testing.assert_equal(broadcast(site, epsilon=4), first)
    assert Ledger(site.store).spent() == pytest.approx(4)


@pytest.mark.parametrize("privacy", [{}, {"epsilon": 4}])
def test_the_same_table_gives_the_same_broadcast_whatever_the_seed(make_site, privacy):
    site = make_site()
    first = broadcast(site, seed=0, **privacy)
    assert [len(array) for array in first] == [160, 160]
    shutil.rmtree(site.store)  # So has a backup that was made before the release.
    np.testing.assert_equal(broadcast(site, seed=123, **privacy), first)


def test_no_two_releases_share_their_noise(make_site, monkeypatch):
    site, secrets = make_site(), []

    def spy(shape, secret):
        secrets.append(secret)
        return 0

    monkeypatch.setattr("fktke_flwr.method.release.secret_normals", spy)
    broadcast(site, epsilon=4), broadcast(site, epsilon=2)
    shutil.rmtree(site.folder)
    broadcast(make_site(), epsilon=4)
    assert len(set(secrets) - {None}) == 3


def test_a_site_that_was_left_out_of_the_round_books_nothing_for_the_delivery(make_site):
    site = make_site()
    sent = message(peers=["ann"], epsilon=4, prompt_tokens=0)
    assert SiteClient(site, 7).evaluate(*sent)[2] == {"ticket": "t"}
    assert Ledger(site.store).spent() == 0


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


def test_a_store_that_was_open_to_others_is_closed(make_site, tmp_path):
    (store := tmp_path / "store").mkdir()
    store.chmod(0o755)
    broadcast(make_site(store=str(store)))
    assert store.stat().st_mode & 0o777 == 0o700


@under_epsilon
def test_another_public_set_spends_the_invitations_epsilon_too(make_site):
    site = make_site(accept_public_sets=True)
    sent = message(OTHER, epsilon=4, prompt_tokens=0)
    assert SiteClient(site, 7).fit(*with_config(sent, public_set=OTHER.model_dump_json()))[0]
    assert "past the invitation's" in broadcast(site, epsilon=4)


@under_epsilon
@pytest.mark.parametrize("epsilon", [2, 8])
def test_a_new_invitation_is_a_new_agreement(make_site, tmp_path, epsilon):
    site, config = make_site(), tmp_path / "coordinator" / "coordinator.toml"
    broadcast(site, epsilon=4)
    config.write_text(config.read_text().replace("epsilon = 4.0", f"epsilon = {epsilon}"))
    Coordinator.open(config.parent).invite().write(site.folder / "invitation.json")
    assert [len(array) for array in broadcast(site, epsilon=epsilon)] == [160, 160]
    assert Ledger(site.store).spent() > max(4, epsilon)


@pytest.mark.parametrize(
    ("invited_settings", "own", "centres"),
    [
        ({}, {}, 0),
        ({}, {"probe_centres": 3}, 0),
        ({"probe_centres": 1}, {}, 1),
        ({"probe_centres": 3}, {"probe_centres": 2}, 2),
        ({"probe_centres": 3}, {}, 3),
    ],
)
def test_a_site_sends_no_more_centres_than_it_and_its_invitation_allow(make_site, own, centres):
    arrays = broadcast(make_site(**own), probe_centres=3)
    assert [np.bincount(labels).max() for labels in arrays[2::2]] == [centres] * bool(centres)


@pytest.mark.parametrize("invited_settings", [{"epsilon": 4, "probe_centres": 3}])
def test_claims_on_probes_and_public_texts_come_from_one_release(make_site):
    site = make_site()
    first = broadcast(site, epsilon=4, probe_centres=3)
    assert first[2].tolist() == [0, 1, 2, 3]  # One centre for each label, held or not.
    np.testing.assert_equal(broadcast(site, epsilon=4, probe_centres=1), first)
    assert Ledger(site.store).spent() == pytest.approx(4)
    assert "past the invitation's" in broadcast(site, epsilon=4, probe_centres=0)


def test_a_federation_needs_no_public_set_and_its_sites_hear_what_probes_give_away(
    federation, tmp_path
):
    options = ["--address=localhost:8443", f"--labels={federation}/labels.txt", "--no-epsilon"]
    options.append(f"--set=encoder={TINY}")
    refused = call("coordinator", "init", tmp_path / "hub", *options, "--set=probe_centres=0")
    assert "only through probes" in refused[0]
    call("coordinator", "init", tmp_path / "hub", *options)
    own = ["--name=east", f"--data={federation}/clients/east.csv"]
    said = call(
        "site", "init", tmp_path / "east", f"--invitation={tmp_path}/hub/invitation.json", *own
    )
    assert "Peers can reconstruct the centre" in said[1]
