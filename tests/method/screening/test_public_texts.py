"""tests/memory/test_screening.py sets liars against this screening."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fktke_flwr.method.screening.public_texts import screen
from tests.clusters import NAMES


@given(st.data(), st.integers(0, 30), st.integers(0, 5))
def test_any_claims_get_a_standing_and_the_trusted_are_heard(data, texts, clients):
    labels = data.draw(arrays(np.int64, (texts, clients), elements=st.integers(-1, 2)))
    levels = data.draw(arrays(np.uint8, (texts, clients)))
    names = list("abcde"[:clients])
    standings = screen(names, NAMES[:3], labels, levels / 255, trusted={"a"})
    assert list(standings) == names
    assert not clients or standings["a"]["standing"] == "heard"
