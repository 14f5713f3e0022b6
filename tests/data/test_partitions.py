import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fktke_flwr.data.checks import check_tables
from fktke_flwr.data.demo import read_diagnoses, write_demo_federation
from fktke_flwr.data.examples import Examples
from fktke_flwr.data.partitions import Split, split_into_federation
from fktke_flwr.errors import FktkeError
from fktke_flwr.settings import Settings

TABLE = Examples([f"text {row}" for row in range(400)], [f"c{row % 10}" for row in range(400)])
splits = st.builds(
    Split,
    partition=st.sampled_from(["pathological", "dirichlet", "iid"]),
    clients=st.integers(2, 12),
    seed=st.integers(0, 99),
    test_share=st.just(0.1),
)


def split_and_read(split):
    with tempfile.TemporaryDirectory() as folder:
        split_into_federation(TABLE, None, split, Path(folder))
        return check_tables(Path(folder), Settings())


@given(splits)
def test_every_row_goes_to_one_place_and_the_seed_decides_which(split):
    checked = split_and_read(split)
    assert (checked.errors, checked.warnings) == ([], [])
    assert len(checked.clients) == split.clients
    parts = [checked.public, checked.test, *checked.clients.values()]
    assert sorted(text for part in parts for text in part.texts) == sorted(TABLE.texts)
    assert split_and_read(split).clients == checked.clients


def test_pathological_clients_hold_three_in_ten_classes():
    clients = split_and_read(Split("pathological")).clients
    assert {len(set(own.labels)) for own in clients.values()} == {3}


@pytest.mark.parametrize(
    ("split", "cause"),
    [
        (Split("pathological", clients=2, classes_per_client=3), "need 5 to 10 classes each"),
        (Split("iid", clients=300), "too few"),
        (Split("dirichlet", alpha=0), "alpha must be"),
        (Split("iid", public_share=30), "between 0 and 1"),
        (Split("iid", test_share=-1), "between 0 and 1"),
    ],
)
def test_an_impossible_split_writes_nothing(tmp_path, split, cause):
    with pytest.raises(FktkeError, match=cause):
        split_into_federation(TABLE, None, split, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_folder_in_use_is_not_overwritten(federation):
    with pytest.raises(FktkeError, match="is not empty"):
        split_into_federation(TABLE, None, Split("iid"), federation)


def test_the_demo_keeps_each_group_of_codes_on_one_side(tmp_path):
    write_demo_federation(tmp_path)
    checked = check_tables(tmp_path, Settings())
    assert (checked.errors, checked.warnings) == ([], [])
    assert len(checked.labels) == 21
    assert {len(set(own.labels)) for own in checked.clients.values()} == {5}
    diagnoses, groups = read_diagnoses()
    groups_of = {}
    for title, group in zip(diagnoses.texts, groups, strict=True):
        groups_of.setdefault(title, set()).add(group)

    def groups_in(parts):
        found = [groups_of[title] for part in parts for title in part.texts]
        return {group for some in found if len(some) == 1 for group in some}

    assert len(checked.test) == 500
    assert not groups_in([checked.test]) & groups_in([checked.public, *checked.clients.values()])


@pytest.mark.parametrize("copy", [str.upper, lambda text: f" {text}!"])
def test_copies_of_a_text_stay_on_one_side(tmp_path, copy):
    twice = Examples([*TABLE.texts, *map(copy, TABLE.texts)], 2 * TABLE.labels)
    split_into_federation(twice, None, Split("iid", 2, test_share=0.1), tmp_path)
    checked = check_tables(tmp_path, Settings())
    assert len(checked.test) > 40
    assert (checked.errors, checked.warnings) == ([], [])


def test_labels_that_differ_only_by_case_are_refused(tmp_path):
    slipped = Examples(TABLE.texts, ["C0", *TABLE.labels[1:]])
    with pytest.raises(FktkeError, match="'C0', 'c0' differ only"):
        split_into_federation(slipped, None, Split("iid", 2), tmp_path / "out")
