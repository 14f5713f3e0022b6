"""Faulty peers and privacy, in whole runs."""

from dataclasses import replace
from typing import get_args
from unittest.mock import Mock

import numpy as np
import pyarrow.parquet
import pytest
from flwr.common import ndarrays_to_parameters

import fktke_flwr
from fktke_flwr.data.examples import write_examples
from fktke_flwr.errors import FktkeError
from fktke_flwr.evaluation.results import write_results
from fktke_flwr.method.release import Release
from fktke_flwr.privacy.accounting import Guarantee
from fktke_flwr.privacy.ledger import Entry, Ledger
from fktke_flwr.runs import run_folder
from fktke_flwr.runs.dispatch import client_for
from fktke_flwr.runs.plan import Plan, make_plan, read_plan
from fktke_flwr.settings import Fault, Settings
from fktke_flwr.simulation.client import simulated_context
from fktke_flwr.simulation.comparison import compare
from fktke_flwr.simulation.in_process import run_in_process, simulate_in_process
from fktke_flwr.simulation.launcher import simulate_in_flower
from strategies.fktke import Relay
from strategies.roster import SimulatedRoster
from tests.support import HOLDINGS, LABELS, TINY, TINY_SETTINGS, diagnoses, make_context


def with_fixed_noise(exact, noise, _=None, *, release=Release.of):
    return release(exact, noise, exact.sum(dim=1).bool().numpy().tobytes())


@pytest.fixture(scope="module")
def runs(shared_federation, tmp_path_factory):
    out = tmp_path_factory.mktemp("trust")
    entries = {
        "faulty": TINY_SETTINGS | {"faulty_peers": 2, "fault": "max-confidence"},
        "private": TINY_SETTINGS | {"epsilon": 8, "rounds": 2},
    }
    results, failure = compare(shared_federation, out, entries, [0], print, simulate_in_process)
    assert failure is None
    return out, {name: one for name, [one] in results.items()}


def test_faulty_peers_are_excluded_with_a_reason_and_change_no_score(runs, run):
    out, results = runs[0], runs[1]["faulty"]
    assert list(results["clients"]) == list(HOLDINGS)
    excluded = {
        n: one["reason"] for n, one in results["peers"].items() if one["standing"] != "heard"
    }
    reason = "no centre can give its confidences on the probes"
    assert excluded == {"faulty-1": reason, "faulty-2": reason}
    misled, clean = (fktke_flwr.load(one / "clients" / "east") for one in (out / "faulty", run))
    assert misled.traces() == clean.traces()
    assert misled.standings()["faulty-1"]["standing"] == "excluded"


def test_a_private_run_teaches_and_is_charged_once_for_all_its_rounds(runs):
    summary = runs[1]["private"]["summary"]
    assert summary["accuracy_after"] > summary["accuracy_before"] + 0.1
    assert summary["epsilon_spent"] == pytest.approx(8)
    assert runs[1]["faulty"]["summary"]["epsilon_spent"] is None


@pytest.mark.parametrize("fault", get_args(Fault))
def test_every_faulty_peer_speaks_under_epsilon_as_the_relay_expects(
    shared_federation, tmp_path, fault
):
    settings = {"epsilon": 4, "faulty_peers": 1, "fault": fault}
    context = make_context(tmp_path, shared_federation, "faulty-1", **settings)
    arrays, _, _ = client_for(context).fit([], {"round": 1})
    assert len(context.exchange.read(arrays, 1).on_probes.labels) == len(LABELS)


@pytest.mark.soak
def test_a_liar_under_epsilon_costs_next_to_nothing(federation, tmp_path, monkeypatch):
    def accuracy(name, **settings):
        settings |= {"backbone": TINY, "epsilon": 8, "prompt_tokens": 0}
        found = run_in_process(federation, tmp_path / name, settings, threads=1)
        return found["summary"]["accuracy_after"]

    # The honest clients get the same noise in both runs.
    monkeypatch.setattr(Release, "of", with_fixed_noise)
    (federation / "public.csv").unlink()
    write_examples(federation / "clients/south.csv", diagnoses(["birth", "cancer"], 155, 185))
    clean = accuracy("clean")
    for fault in ("permuted", "huge-classes"):
        assert accuracy(fault, faulty_peers=1, fault=fault) > clean - 0.02


def test_two_releases_in_one_broadcast_pass_the_relay_and_both_count(shared_federation, tmp_path):
    def client(name):
        settings = {"epsilon": 4, "prompt_tokens": 0}
        return client_for(make_context(tmp_path / name, shared_federation, name, **settings))

    east, west = client("east"), client("west")
    (tmp_path / "earlier").mkdir()
    earlier = client_for(replace(west.context, ledger=Ledger(tmp_path / "earlier")))
    replies = [one.fit([], {"round": 1, "deliveries": "[]"}) for one in (west, earlier)]
    (first, _, metrics), (second, _, _) = replies
    both = [*first[:2], *map(np.concatenate, zip(first[2:], second[2:], strict=True))]

    relay = Relay(SimulatedRoster(["east", "west"]), east.context.exchange)
    relay.aggregate(1, {"west": Mock(parameters=ndarrays_to_parameters(both), metrics=metrics)})
    east.evaluate(*relay.delivery("east"))

    births = fktke_flwr.load(tmp_path / "east").traces("centre", label="birth", peer="west")
    assert [one.text for one in births] == ["(centre 1 of west)", "(centre 2 of west)"]
    assert [one.belief for one in births] == pytest.approx([0.5, 0.5], abs=0.2)


def test_a_run_repeated_with_another_seed_sends_the_same_release(runs):
    folder = runs[0] / "private"
    plan, log = read_plan(folder, Plan), pyarrow.parquet.read_table(folder / "broadcasts.parquet")
    plan = plan.model_copy(
        update={"settings": plan.settings.model_copy(update={"rounds": 1, "seed": 1})}
    )
    assert "moved" in run_folder.begin(folder, plan)
    context = simulated_context(plan, "east", folder, 1, print)
    (_, levels, *_), _, _ = client_for(context).fit([], {"round": 1, "deliveries": "[]"})
    sent = [row["confidence"] for row in log.to_pylist() if row["client"] == "east"]
    assert (levels / 255).tolist() == sent
    assert context.ledger.spent() == pytest.approx(8)


@pytest.mark.parametrize(
    ("own", "settings", "cause"),
    [
        ("", {"strategy": "fedavg", "epsilon": 4}, "sends weights and size, which epsilon cannot"),
        ("", {"strategy": "ridge", "faulty_peers": 1}, "only fktke and fktke-paper take faulty"),
        ("max_epsilon = 4", {"epsilon": 4, "faulty_peers": 1}, "outside its ledger"),
        ("max_epsilon = 4", {}, "east: the client has max_epsilon=4, and the run sets no epsilon"),
        ("max_epsilon = 4", {"epsilon": 5}, "east: .* would take its total to 5.00"),
        ("max_epsilon = true", {"epsilon": 1}, "max_epsilon=True"),
        ('block = "nort"', {}, "no peer 'nort'"),
        ('block = "west"', {"strategy": "fedavg"}, "fedavg cannot block"),
        ('block = "west"\nvouch = ["west"]', {}, "west is under both"),
    ],
)
def test_a_safeguard_that_would_not_hold_is_refused(federation, own, settings, cause):
    (federation / "clients" / "east.toml").write_text(own)
    with pytest.raises(FktkeError, match=cause):
        make_plan(federation, TINY_SETTINGS | settings)


def test_a_release_counts_after_runs_that_the_client_missed(federation, tmp_path):
    (federation / "clients" / "east.toml").write_text("max_epsilon = 5")
    plan, _ = make_plan(federation, dict(TINY_SETTINGS, epsilon=4))
    first, second, third = (tmp_path / name for name in "abc")
    spent = run_folder.client_folder(first / "earlier" / "1", "east")
    spent.mkdir(parents=True)
    Ledger(spent).book(Entry(epsilon=4, delta=1e-5, noise=Guarantee(4).noise), [])
    run_folder.begin(second, plan.model_copy(update={"continue_from": first}))

    with pytest.raises(FktkeError, match=r"^client east: .* its total to 5\.99$"):
        simulate_in_flower({third: plan.model_copy(update={"continue_from": second})}, third, print)
    assert not third.exists()


def test_a_baselines_message_is_noted_as_having_no_guarantee(federation, tmp_path):
    context = make_context(tmp_path, federation, "east", strategy="prototypes")
    assert context.ledger.spent() == 0
    client_for(context).fit([], {"round": 1})
    assert context.ledger.spent() is None


def test_a_comparisons_seeds_share_one_release(federation, tmp_path):
    (federation / "clients" / "east.toml").write_text("max_epsilon = 4")
    entries = {"private": TINY_SETTINGS | {"epsilon": 4, "prompt_tokens": 0}}
    both = entries | {"other": entries["private"] | {"epsilon": 2}}
    _, failure = compare(federation, tmp_path, both, [0], print, simulate_in_process)
    assert "max_epsilon=4" in str(failure)
    assert not list(tmp_path.rglob("privacy.json"))

    _, failure = compare(federation, tmp_path, entries, [0, 1], print, simulate_in_process)
    assert failure is None
    first, second = map(pyarrow.parquet.read_table, tmp_path.rglob("broadcasts.parquet"))
    assert first.equals(second)

    entries = {"again": entries["private"] | {"epsilon": 3}}
    _, failure = compare(federation, tmp_path, entries, [0], print, simulate_in_process)
    assert "max_epsilon=4, and the run would take its total to" in str(failure)


@pytest.mark.parametrize(("spent", "summary"), [([2, 4], 4), ([None, 4], None)])
def test_the_federation_has_spent_as_much_as_its_worst_client(tmp_path, spent, summary):
    clients = {f"client {at}": {"epsilon_spent": one} for at, one in enumerate(spent)}
    assert write_results(tmp_path, Settings(), clients, {}, {})["summary"] == {
        "epsilon_spent": summary
    }
