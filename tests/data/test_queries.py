from hypothesis import given
from hypothesis import strategies as st

from fktke_flwr.data.checks import check_tables
from fktke_flwr.data.queries import draw_query
from fktke_flwr.settings import Settings

HELD = {"me": [*"a" * 9, *"b" * 4], "ann": list("bcd" * 5), "bob": [*"e" * 5, "f"]}


@given(st.integers(0, 999))
def test_a_query_is_drawn_among_what_the_client_lacks_and_a_peer_has(seed):
    single, multi = (draw_query("me", HELD, kind, seed) for kind in ("single", "multi"))
    assert len(single) == 1 < len(multi)
    assert {*single, *multi} <= set("bcde")
    assert draw_query("me", dict(reversed(HELD.items())), "multi", seed) == multi


def test_a_client_that_lacks_nothing_asks_for_its_rarest_class():
    assert draw_query("me", {"me": [*"a" * 9, *"b" * 6], "ann": "aaaaa"}, "multi", 0) == ("b",)


def test_a_misspelt_query_is_an_error_that_offers_the_label(federation):
    (federation / "clients" / "east.toml").write_text('query = ["injurry"]')
    [error] = check_tables(federation, Settings()).errors
    assert "no such label as 'injurry'; the nearest are 'injury'" in error
