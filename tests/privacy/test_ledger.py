import json

import pytest

from fktke_flwr.data.examples import Examples
from fktke_flwr.errors import FktkeError, RefusalError
from fktke_flwr.privacy.accounting import Guarantee, epsilon_of
from fktke_flwr.privacy.ledger import Entry, Ledger
from fktke_flwr.privacy.records import Costs, records_of

TABLE = Examples(
    ["Lost card", "lost  card!", "New PIN", "Hello"],
    list("aaba"),
    persons=["Ann", "Bo", "ann ", ""],
)
TEXTS, PEOPLE = (records_of(TABLE, column, []) for column in ("", "who"))


def entry(epsilon, name=""):
    return Entry(inputs=name, epsilon=epsilon, delta=1e-5, noise=Guarantee(epsilon).noise)


def test_the_noise_and_the_total_are_the_analytic_gaussians():
    assert Guarantee(1).noise == pytest.approx(3.73, abs=0.01)
    assert epsilon_of(4 * (2 * Guarantee(4).noise) ** -2) == 4
    assert epsilon_of(2 * Guarantee(4).precision) == pytest.approx(5.99, abs=0.01)


def test_a_record_is_a_text_with_its_copies_or_a_person_with_their_rows():
    assert sorted(len(one.rows) for one in TEXTS) == [1, 1, 1]
    assert [(one.name, len(one.rows)) for one in PEOPLE] == [("ann", 2), ("bo", 1)]


def test_a_correction_joins_its_record_and_is_a_new_one_only_among_texts():
    corrections = [("new pin", "c"), ("Other", "c")]
    labels = {text: label for one in records_of(TABLE, "", corrections) for text, label in one.rows}
    assert labels == {"Lost card": "a", "New PIN": "c", "Hello": "a", "Other": "c"}
    assert records_of(TABLE, "who", corrections)[0].rows == (("Lost card", "a"), ("New PIN", "c"))
    assert len(records_of(TABLE, "who", corrections)) == 2


def test_a_records_digest_never_changes():
    costs = Costs(key="fixed").raised([PEOPLE[1]], lambda cost: 1)
    assert list(costs.by_column["who"]) == ["2696f5d063d1c24915e5ba96", "bfd0d29e9cabacf7195d978e"]


def test_the_ledger_holds_no_text_and_no_name(tmp_path):
    Ledger(tmp_path, agreed=Guarantee(4)).book(entry(4), PEOPLE)
    stored = (tmp_path / "privacy.json").read_text().casefold()
    assert not any(word in stored for word in ("lost", "pin", '"ann', "person ann"))


@pytest.mark.parametrize(("ceiling", "releases"), [(None, 1), (5, 1), (6, 2), (12, 6)])
def test_a_record_waits_only_while_it_has_room(tmp_path, ceiling, releases):
    ledger, covered = Ledger(tmp_path, ceiling=ceiling, agreed=Guarantee(4)), 0
    for turn in range(10):
        ledger.book(entry(4, str(turn)), waiting := ledger.waiting(TEXTS[:1]))
        covered += len(waiting)
    assert covered == releases
    assert ledger.spent() <= (ceiling or 4)
    assert ledger.waiting(TEXTS[1:]) == TEXTS[1:]


@pytest.mark.parametrize(("first", "then"), [(TEXTS, PEOPLE), (PEOPLE, TEXTS)])
def test_a_new_meaning_of_record_releases_nothing_again(tmp_path, first, then):
    ledger = Ledger(tmp_path, agreed=Guarantee(4))
    ledger.book(entry(4), first)
    assert [text for one in ledger.waiting(then) for text, _ in one.rows] in ([], ["Hello"])


def test_a_simulations_budget_adds_up_over_runs_and_each_release_counts_once(tmp_path):
    folders = [tmp_path / name for name in "abc"]
    for at, folder in enumerate(folders):
        folder.mkdir()
        Ledger(folder, folders[:at]).book(entry(2, f"run {at}"), TEXTS)
    assert Ledger(folders[2]).spent() == epsilon_of(3 * Guarantee(2).precision)
    Ledger(folders[2]).note_unprotected("plain")
    assert Ledger(folders[2]).spent() is None


@pytest.mark.parametrize("asked", [Guarantee(4), Guarantee(2, 0.01), None])
def test_a_ceiling_refuses_more_epsilon_a_lax_delta_and_no_privacy(tmp_path, asked):
    ledger = Ledger(tmp_path, ceiling=4)
    ledger.book(entry(3), TEXTS)
    ledger.require_room(Guarantee(2))
    with pytest.raises(RefusalError, match="max_epsilon=4"):
        ledger.require_room(asked)


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "damaged"), ("{}", "damaged"), (json.dumps({"version": 4}), "newer format")],
)
def test_a_ledger_that_cannot_be_read_is_not_started_afresh(tmp_path, content, cause):
    (tmp_path / "privacy.json").write_text(content)
    with pytest.raises(FktkeError, match=cause):
        Ledger(tmp_path).book(entry(1), TEXTS)
    assert (tmp_path / "privacy.json").read_text() == content
