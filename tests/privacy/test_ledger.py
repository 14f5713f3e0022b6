import numpy as np
import pytest

from fktke_flwr.errors import FktkeError, RefusalError
from fktke_flwr.privacy.ledger import Ledger, noise_for, total_epsilon
from strategies.messages import Broadcast


def draw(noise, label_count=3):
    rng = np.random.default_rng()
    return Broadcast.encode(rng.integers(label_count, size=50), rng.random(50), label_count)


def never(noise):
    raise AssertionError("drawn again")


def test_the_noise_and_the_total_are_the_analytic_gaussians():
    assert noise_for(1, 1e-5) == pytest.approx(3.73, abs=0.01)
    assert total_epsilon([2 * noise_for(4, 1e-5)] * 4) == pytest.approx(4)


@pytest.mark.parametrize("label_count", [3, 1000])
def test_a_release_is_drawn_and_charged_once(tmp_path, label_count):
    drawn = draw(1, label_count)
    Ledger(tmp_path).release("same", 4, 1e-5, lambda noise: drawn)
    again = Ledger(tmp_path, ceiling=4).release("same", 4, 1e-5, never)
    np.testing.assert_equal(again.arrays, drawn.arrays)
    assert again.labels.dtype == drawn.labels.dtype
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
    ("content", "cause"), [("", "damaged"), ("{}", "damaged"), ('{"version": 3}', "newer format")]
)
def test_a_ledger_that_cannot_be_read_is_not_started_afresh(tmp_path, content, cause):
    (tmp_path / "privacy.json").write_text(content)
    with pytest.raises(FktkeError, match=cause):
        Ledger(tmp_path).release("any", 1, 1e-5, never)
    assert (tmp_path / "privacy.json").read_text() == content
