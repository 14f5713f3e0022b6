"""A site never gives more than it has agreed to."""

import io
import shutil
from unittest import mock

import numpy as np
import pytest

from fktke_flwr.clients import releasing
from fktke_flwr.deployment.coordinator import Coordinator
from fktke_flwr.deployment.invitation import Invitation
from fktke_flwr.deployment.protocol import PublicSet
from fktke_flwr.deployment.site_client import SiteClient
from fktke_flwr.privacy.ledger import Ledger
from tests.deployment.messages import OTHER, message, with_config
from tests.deployment.sites import add_rows, succeed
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
@pytest.mark.parametrize("own", [{}, {"max_epsilon": 12}])
def test_no_run_makes_a_site_spend_more(make_site, federation, own):
    site = make_site(accept_public_sets=True, **own)
    first = broadcast(site, epsilon=4)
    add_rows(federation / "clients/east.csv", ["Sore eye,eye"])
    for epsilon in (3.999, 3.998, 4):
        np.testing.assert_equal(broadcast(site, epsilon=epsilon), first)
    elsewhere = with_config(
        message(OTHER, epsilon=4, prompt_tokens=0), public_set=OTHER.model_dump_json()
    )
    assert np.count_nonzero(SiteClient(site, 7).fit(*elsewhere)[0][1]) > 10
    assert (len(Ledger(site.store).releases), Ledger(site.store).spent()) == (1, 4)


@pytest.mark.parametrize("invited_settings", [{"epsilon": 4, "probe_centres": 3}])
def test_a_tighter_run_gets_more_noise_and_wastes_no_record(make_site):
    site = make_site()
    veiled = broadcast(site, epsilon=0.1, probe_centres=3)
    np.testing.assert_equal(broadcast(site, epsilon=0.1, probe_centres=3), veiled)
    whole = broadcast(site, epsilon=4, probe_centres=3)
    assert np.count_nonzero(whole[1]) > 3 * np.count_nonzero(veiled[1])
    assert [one.epsilon for one in Ledger(site.store).releases] == [4]


@pytest.mark.parametrize("privacy", [{}, {"epsilon": 4}])
def test_the_same_table_gives_the_same_broadcast_whatever_the_seed(make_site, privacy):
    site = make_site()
    first = broadcast(site, seed=0, **privacy)
    assert [len(array) for array in first] == [160, 160]
    shutil.rmtree(site.store)  # So has a backup that was made before the release.
    np.testing.assert_equal(broadcast(site, seed=123, **privacy), first)


@under_epsilon
def test_different_sums_never_share_their_noise(make_site, monkeypatch):
    site, secrets = make_site(), []

    def spy(shape, secret):
        secrets.append(secret)
        return 0

    monkeypatch.setattr("fktke_flwr.method.release.secret_normals", spy)
    broadcast(site, epsilon=4)
    shutil.rmtree(site.store)
    exact = releasing.exact_sums  # Another processor rounds in another way.
    monkeypatch.setattr(releasing, "exact_sums", lambda *given: exact(*given) + 1e-9)
    broadcast(site, epsilon=4)
    for _ in range(2):  # No record waits for these.
        succeed("site", "broadcast", site.folder, "--release")
    assert len(set(secrets) - {None}) == 4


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

    add_rows(federation / "clients/east.csv", ["Sore eye,eye"])
    np.testing.assert_equal(seat.fit(*message(epsilon=4))[0], first)


def test_a_store_that_was_open_to_others_is_closed(make_site, tmp_path):
    (store := tmp_path / "store").mkdir()
    store.chmod(0o755)
    broadcast(make_site(store=str(store)))
    assert store.stat().st_mode & 0o777 == 0o700


@under_epsilon
@pytest.mark.parametrize(
    "row",
    ["Fracture of the femur,accident", "Sore eye,", '"#N/A",eye', "Pain, eye", "Red, sore,eye"],
)
def test_no_row_decides_what_the_coordinator_hears(make_site, federation, row):
    site, log = make_site(), []
    add_rows(federation / "clients/east.csv", [row])
    seat, terms = SiteClient(site, 7, log.append), {"epsilon": 4, "prompt_tokens": 0}
    assert sorted(seat.fit(*message(**terms))[2]) == ["fingerprint", "sparse", "ticket"]
    assert seat.evaluate(*message(peers=["ann"], **terms))[2] == {"ticket": "t"}
    assert any("left out" in line and "row 62" in line for line in log) == (row != "Pain, eye")


@under_epsilon
def test_a_site_answers_though_the_federation_has_dropped_all_its_labels(make_site):
    site = make_site(accept_public_sets=True)
    labels = PublicSet(texts=OTHER.texts, labels={"birth": "", "injury": ""})
    sent = with_config(
        message(labels, epsilon=4, prompt_tokens=0), public_set=labels.model_dump_json()
    )
    assert "failure" not in SiteClient(site, 7).fit(*sent)[2]
    sent = message(labels, ["ann"], epsilon=4, prompt_tokens=0)
    assert SiteClient(site, 7).evaluate(*sent)[2] == {"ticket": "t"}


@under_epsilon
def test_a_replaced_invitation_loosens_nothing_until_the_operator_agrees(make_site, tmp_path):
    site, config = make_site(), tmp_path / "coordinator" / "coordinator.toml"
    config.write_text(config.read_text().replace("epsilon = 4.0", ""))
    Coordinator.open(config.parent).invite().write(replaced := site.folder / "invitation.json")
    assert "epsilon: 4 -> off" in broadcast(site)
    assert "site accept" in call("site", "broadcast", site.folder, "--out", tmp_path / "out")[0]
    with mock.patch("sys.stdin", io.StringIO("")):
        refusal, printed, _ = call("site", "accept", site.folder, replaced)
    assert "keeps its terms" in refusal
    assert "epsilon: 4 -> off" in printed
    assert Ledger(site.store).spent() == 0
    succeed("site", "accept", site.folder, replaced, "--yes")
    assert len(broadcast(site)) == 2


@under_epsilon
def test_tighter_terms_need_no_consent_and_cost_nothing(make_site, tmp_path):
    site, config = make_site(), tmp_path / "coordinator" / "coordinator.toml"
    first = broadcast(site, epsilon=4)
    config.write_text(config.read_text().replace("epsilon = 4.0", "epsilon = 2"))
    Coordinator.open(config.parent).invite().write(site.folder / "invitation.json")
    np.testing.assert_equal(broadcast(site, epsilon=2), first)
    assert Ledger(site.store).spent() == 4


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
    assert len(broadcast(site, epsilon=4, probe_centres=0)) == 2
    assert len(Ledger(site.store).releases) == 1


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


@under_epsilon
def test_a_restored_site_allows_for_a_release_that_only_a_run_has_carried(make_site, federation):
    site = make_site()
    sent = site.folder / "sent"
    succeed("site", "broadcast", site.folder, "--out", sent)
    add_rows(federation / "clients/east.csv", ["Sore eye,eye"])
    assert "all the site's 61 records count as spent" in succeed(
        "site", "restore", site.folder, sent
    )
