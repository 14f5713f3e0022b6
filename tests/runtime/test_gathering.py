import shutil

import pytest

from fktke_flwr.data.examples import Examples, write_examples
from fktke_flwr.evaluation.details import Details
from fktke_flwr.runtime.gathering import gather_details
from fktke_flwr.runtime.plan import draw_up_plan
from fktke_flwr.settings import Settings
from tests.support import HOLDINGS, TINY_SETTINGS, own_examples


@pytest.mark.parametrize("field", ["text", "source_text"])
@pytest.mark.parametrize(
    "copied", [str, str.upper, lambda text: f"{text[:-2]} ".replace(" ", "  ")]
)
def test_an_edit_that_repeats_any_clients_training_text_is_left_out(
    run, federation, tmp_path, field, copied
):
    edits = Details.read(run).clients["east"].edits
    repeated = next(text for edit in edits if len(text := getattr(edit, field)) > 20)
    own = own_examples("west")
    with_copy = Examples([*own.texts, copied(repeated)], [*own.labels, "birth"])
    write_examples(federation / "clients" / "west.csv", with_copy)
    for name in HOLDINGS:
        (tmp_path / "clients" / name).mkdir(parents=True)
        shutil.copy(run / "clients" / name / "scores.json", tmp_path / "clients" / name)

    plan, _ = draw_up_plan(federation, Settings(**TINY_SETTINGS), None)
    kept = gather_details(tmp_path, plan).clients["east"].edits
    assert kept
    assert repeated not in [getattr(edit, field) for edit in kept]
