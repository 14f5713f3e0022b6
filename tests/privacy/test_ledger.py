import json
from dataclasses import replace

import numpy as np
import pytest

from fktke_flwr.errors import FktkeError, RefusalError
from fktke_flwr.privacy.ledger import Drawn, Ledger, Sums, noise_for, total_epsilon
from strategies.messages import Broadcast


def draw(noise, label_count=3):
    rng = np.random.default_rng()
    on_texts, on_probes = (
        Broadcast.encode(rng.integers(label_count, size=shape[0]), rng.random(shape), label_count)
        for shape in [(50,), (3, 20)]
    )
    values = rng.normal(0, noise, (3, 2)).astype("<f4").tobytes()
    sums = Sums(
        values=values, labels=("a", "b", "c"), encoder="e", offset=(0.1, -2), public_set="p"
    )
    return Drawn(replace(on_texts, on_probes=on_probes), sums)


def never(noise):
    raise AssertionError("drawn again")


def test_the_noise_and_the_total_are_the_analytic_gaussians():
    assert noise_for(1, 1e-5) == pytest.approx(3.73, abs=0.01)
    assert total_epsilon([2 * noise_for(4, 1e-5)] * 4) == pytest.approx(4)


@pytest.mark.parametrize("label_count", [3, 1000])
def test_a_release_is_drawn_and_charged_once(tmp_path, label_count):
    drawn = draw(1, label_count)
    Ledger(tmp_path).release("same", 4, 1e-5, lambda noise: drawn)
    Ledger(tmp_path, ceiling=4).release("same", 4, 1e-5, never)
    again = Ledger(tmp_path).released("same", label_count).broadcast
    np.testing.assert_equal(again.arrays, drawn.broadcast.arrays)
    assert again.labels.dtype == drawn.broadcast.labels.dtype
    assert Ledger(tmp_path).spent() == pytest.approx(4)


def test_each_releases_sums_and_their_space_are_kept_into_later_runs(tmp_path):
    first, second, later = draw(1), draw(1), tmp_path / "later"
    later.mkdir()
    Ledger(tmp_path).release("first", 4, 1e-5, lambda noise: first)
    Ledger(later, [tmp_path]).release("second", 4, 1e-5, lambda noise: second)
    kept = [Ledger(later).released(inputs, 3).sums for inputs in ("first", "second")]
    assert kept == [first.sums, second.sums]


def test_a_ledger_of_version_2_has_no_sums_and_its_release_is_not_drawn_again(tmp_path):
    Ledger(tmp_path).release("old", 4, 1e-5, draw)
    book = json.loads((file := tmp_path / "privacy.json").read_text())
    del book["releases"][0]["sums"]
    file.write_text(json.dumps(book | {"version": 2}))
    Ledger(tmp_path).release("old", 4, 1e-5, never)
    assert Ledger(tmp_path).released("old", 3).sums is None
    assert Ledger(tmp_path).spent() == pytest.approx(4)


def test_the_budget_adds_up_over_runs_and_each_release_counts_once(tmp_path):
    folders = [tmp_path / name for name in "abc"]
    for at, folder in enumerate(folders):
        folder.mkdir()
        Ledger(folder, folders[:at]).release(f"run {at}", 2, 1e-5, draw)
    assert Ledger(folders[2]).spent() == pytest.approx(total_epsilon([noise_for(2, 1e-5)] * 3))
    Ledger(folders[2]).note_unprotected("plain")
    assert Ledger(folders[2]).spent() is None


@pytest.mark.parametrize(("epsilon", "delta"), [(4, 1e-5), (2, 0.01), (None, 1e-5)])
def test_a_ceiling_refuses_more_epsilon_a_lax_delta_and_no_privacy(tmp_path, epsilon, delta):
    ledger = Ledger(tmp_path, ceiling=4)
    ledger.release("first", 3, 1e-5, draw)
    ledger.require_room("small", 2, 1e-5)
    with pytest.raises(RefusalError, match="max_epsilon=4"):
        ledger.require_room("second", epsilon, delta)


@pytest.mark.parametrize(
    ("content", "cause"), [("", "damaged"), ("{}", "damaged"), ('{"version": 4}', "newer format")]
)
def test_a_ledger_that_cannot_be_read_is_not_started_afresh(tmp_path, content, cause):
    (tmp_path / "privacy.json").write_text(content)
    with pytest.raises(FktkeError, match=cause):
        Ledger(tmp_path).release("any", 1, 1e-5, never)
    assert (tmp_path / "privacy.json").read_text() == content
