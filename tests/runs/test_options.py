"""A method's options: their defaults, their checks, and naming those that it has no use for."""

from dataclasses import replace

import pytest

from fktke_flwr.errors import FktkeError
from fktke_flwr.runs.method import Option
from fktke_flwr.runs.options import resolve_settings
from fktke_flwr.runs.plan import make_plan
from fktke_flwr.runs.registry import METHODS
from fktke_flwr.settings import Settings
from tests.support import TINY, TINY_SETTINGS


def test_defaults_follow_the_method_and_the_data_and_give_way_to_the_user():
    def rate(images=False, **given):
        return resolve_settings({"strategy": "moon", **given}, images=images).learning_rate

    assert (rate(), rate(images=True), rate(learning_rate="auto")) == (0.03, 0.01, 0.03)
    assert rate(images=True, learning_rate="0.5") == 0.5


@pytest.mark.parametrize(
    ("strategy", "key", "value"),
    [
        ("fedavg", "screening", "false"),
        ("fedavg", "prompt_tokens", 0),
        ("fedavg", "mu", 1),
        ("ridge", "rounds", 5),
        ("fktke", "batch_size", 8),
        ("fktke-paper", "harm_tolerance", 0.5),
    ],
)
def test_a_setting_that_the_method_ignores_is_named_and_changes_no_plan(
    shared_federation, strategy, key, value
):
    usual = {"strategy": strategy, "backbone": TINY}
    plain, none = make_plan(shared_federation, usual)
    plan, warnings = make_plan(shared_federation, usual | {key: value})

    assert (none, warnings) == (
        [],
        [f"{strategy} has no use for the setting {key}, and ignores it"],
    )
    assert plan == plain


@pytest.mark.parametrize(
    ("key", "value"), [("qkt_noise", "pink"), ("epochs", 1.5), ("clue_share", 2), ("mu", "nan")]
)
def test_a_wrong_value_is_refused_even_if_the_method_would_ignore_it(key, value):
    with pytest.raises(FktkeError, match=f"setting {key}="):
        resolve_settings({key: value})


def test_a_method_sees_only_the_options_that_it_declares():
    options = METHODS["ridge"].options_in(resolve_settings({"strategy": "ridge"}))
    assert options.ridge_penalty == 0
    assert not hasattr(options, "learning_rate")


def test_methods_that_share_a_key_declare_the_same_option():
    options = {option for method in METHODS.values() for option in method.all_options}
    keys = [option.key for option in options]
    assert len(keys) == len(set(keys) - set(Settings.model_fields))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"anchors": False}, "anchors=false leaves harm_tolerance with no effect"),
        ({"delta": 1e-6}, "the setting delta has no effect without epsilon"),
        ({"epsilon": 4, "confidence": "softmax"}, "confidence has no effect with epsilon"),
    ],
)
def test_a_setting_that_another_leaves_idle_is_named(shared_federation, settings, said):
    [warning] = make_plan(shared_federation, TINY_SETTINGS | settings)[1]
    assert said in warning


def test_an_option_that_clashes_with_another_is_refused(monkeypatch):
    clashing = replace(METHODS["ridge"], options=(Option("epochs", 0.5, "It has another type."),))
    monkeypatch.setitem(METHODS, "new", clashing)
    with pytest.raises(ValueError, match="epochs is declared twice"):
        resolve_settings({})
