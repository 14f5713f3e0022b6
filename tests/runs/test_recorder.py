import shutil

import pytest

from fktke_flwr.data.examples import Examples, write_examples
from fktke_flwr.evaluation.details import Details
from fktke_flwr.runs.plan import make_plan
from fktke_flwr.runs.recorder import gather_details
from tests.support import HOLDINGS, TINY_SETTINGS, own_examples

COPIES = {
    "the same": str,
    "in capitals": str.upper,
    "with other punctuation": lambda text: f"{text.replace(' ', ',  ')}?",
    "a part of it": lambda text: text[:-2],
    "within a longer one": lambda text: f"Fwd: {text}, and more",
}


@pytest.fixture
def scored(run, tmp_path):
    for name in HOLDINGS:
        (tmp_path / "clients" / name).mkdir(parents=True)
        shutil.copy(run / "clients" / name / "scores.json", tmp_path / "clients" / name)
    return tmp_path


def plan_of(federation):
    return make_plan(federation, TINY_SETTINGS)[0]


def add_to_west(federation, text):
    own = own_examples("west")
    with_copy = Examples([*own.texts, text], [*own.labels, "birth"])
    write_examples(federation / "clients" / "west.csv", with_copy)


@pytest.mark.parametrize("field", ["text", "source_text"])
@pytest.mark.parametrize("copy", COPIES)
def test_an_edit_that_repeats_any_clients_training_text_is_left_out(
    run, federation, scored, field, copy
):
    edits = Details.read(run).clients["east"].edits
    repeated = next(text for edit in edits if len(text := getattr(edit, field)) > 20)
    add_to_west(federation, COPIES[copy](repeated))
    kept = gather_details(scored, plan_of(federation)).clients["east"].edits
    assert kept
    assert repeated not in [getattr(edit, field) for edit in kept]


@pytest.mark.parametrize("table", ["test.csv", "clients/west.csv"])
def test_a_table_that_changed_during_the_run_costs_only_the_examples(federation, scored, table):
    plan = plan_of(federation)
    (federation / table).unlink()
    east = gather_details(scored, plan).clients["east"]
    assert (east.edits, len(east.by_class)) == ([], 4)
