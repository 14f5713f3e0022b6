from itertools import chain

from hypothesis import given
from hypothesis import strategies as st

from fktke_flwr.texts.windows import Windows


@given(st.integers(1, 300), st.integers(3, 40), st.sampled_from([0, 3, 25, 100]))
def test_windows_hold_every_token_up_to_the_cut_once(count, size, max_tokens):
    words = list(range(count))
    windows = Windows(size, 1, 1).of([-1, *words, -2], max_tokens)
    assert all(len(one) <= size and (one[0], one[-1]) == (-1, -2) for one in windows)
    assert (
        list(chain(*(one[1:-1] for one in windows)))
        == words[: max_tokens - 2 if max_tokens else None]
    )
    assert max(map(len, windows)) - min(map(len, windows)) <= 1
