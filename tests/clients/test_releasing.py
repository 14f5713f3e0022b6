"""Over any history of a table, one record moves all that is summed by no more than its bound."""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import find, given, settings
from hypothesis import strategies as st

from fktke_flwr.clients import releasing
from fktke_flwr.clients.training import untrained_models
from fktke_flwr.data.client_tables import ClientTables
from fktke_flwr.data.examples import Examples
from fktke_flwr.memory.anchors import Anchor, Anchors
from fktke_flwr.memory.changes import Changes
from fktke_flwr.privacy.accounting import Guarantee
from fktke_flwr.privacy.ledger import Ledger
from fktke_flwr.texts.copies import copy_key
from tests.support import LABELS, make_context

TERMS = Guarantee(4)
TEXTS = ["Sore eye", "SORE  eye!", "Sore eyes", "Broken leg", "broken leg", "A lump", "Twins"]
ROWS = st.tuples(
    st.sampled_from(TEXTS), st.sampled_from(LABELS), st.sampled_from(["Ann", "ann", "Bo", ""])
)
STEPS = st.one_of(
    st.tuples(st.just("add"), st.lists(ROWS, min_size=1, max_size=5)),
    st.tuples(st.sampled_from(["delete", "edit", "correct"]), ROWS),
    st.tuples(st.sampled_from(["release", "release", "back up", "restore"]), st.none()),
)
HISTORIES = st.tuples(
    st.lists(STEPS, min_size=4, max_size=14),
    st.sampled_from(["", "who"]),
    st.sampled_from([None, 7.0]),
)


@pytest.fixture(scope="module")
def excess(shared_federation, tmp_path_factory):
    """Return by what factor a history, with and without one record, exceeds the bound."""
    base = make_context(tmp_path_factory.mktemp("east"), shared_federation, "east", epsilon=4)
    encoder = untrained_models(base)[1]

    def summed(steps, column, ceiling, is_kept):
        folder, table, corrections, sums = tmp_path_factory.mktemp("store"), [], {}, []
        ledger, file = Ledger(folder, ceiling=ceiling, agreed=TERMS), folder / "privacy.json"
        spec, backup, since = replace(base.spec, person_column=column), None, ([], {})

        def context(rows, corrected):
            rows = [row for row in rows if is_kept(row)]
            texts, labels, persons = (
                (list(part) for part in zip(*rows, strict=True)) if rows else ([], [], [])
            )
            tables = ClientTables(spec, Examples(texts, labels, persons=persons), Examples([]))
            items = [Anchor.correction(*one) for one in corrected.items() if column or is_kept(one)]
            memory.changes = Changes(Anchors(items, torch.zeros(len(items), 1)))
            return replace(base, spec=spec, ledger=ledger, given_tables=tables)

        memory = SimpleNamespace()
        with mock.patch.object(releasing, "changed_memories", return_value=[memory]):
            for step, what in [*steps, ("release", None)]:
                if step == "add":
                    table += what
                elif step == "delete":
                    table = [row for row in table if row[0] != what[0]]
                elif step == "edit":
                    table = [(what[0], *row[1:]) if row[1] == what[1] else row for row in table]
                elif step == "correct":
                    corrections[what[0]] = what[1]
                elif step == "back up":
                    backup, since = file.exists() and file.read_bytes(), ([], {})
                elif step == "restore":  # The guide has the operator put back all that went since.
                    file.write_bytes(backup) if backup else file.unlink(missing_ok=True)
                    releasing.mark_all_spent(context(*since), missed=1)
                else:
                    releasing.make_release(context(table, corrections), encoder, TERMS)
                    sums.append(np.frombuffer(ledger.releases[-1].sums, "<f4"))
                since = [*since[0], *table], since[1] | corrections
        return np.concatenate(sums)

    def of(history):
        steps, column, ceiling = history
        is_other = (
            (lambda row: row[2].casefold() != "ann")
            if column
            else (lambda row: copy_key(row[0]) != copy_key(TEXTS[0]))
        )
        with mock.patch("fktke_flwr.method.release.secret_normals", return_value=0):
            whole, lacking = (summed(steps, column, ceiling, one) for one in (bool, is_other))
        return (
            np.square(whole - lacking).sum() * TERMS.precision / Guarantee(ceiling or 4).precision
        )

    return of


@settings(max_examples=60)
@given(HISTORIES)
def test_one_record_moves_all_releases_together_by_no_more_than_its_bound(excess, history):
    assert excess(history) <= 1 + 1e-4


@pytest.mark.parametrize(
    ("bound", "without"),
    [
        ("method.release.record_weights", lambda records, labels: torch.ones(len(labels)).double()),
        ("privacy.ledger.Ledger.waiting", lambda self, records: list(records)),
        ("privacy.ledger.Ledger.presume", lambda *given, lost: None),
    ],
)
def test_those_histories_show_it_when_a_bound_is_taken_out(excess, monkeypatch, bound, without):
    monkeypatch.setattr(f"fktke_flwr.{bound}", without)
    quickly = settings(max_examples=300, phases=["generate"])
    assert excess(find(HISTORIES, lambda one: excess(one) > 1.1, settings=quickly)) > 1.1
