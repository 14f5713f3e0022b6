"""Turn what a user has set into a run's settings, by the options that the registry declares."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Literal

from pydantic import Field, create_model

from fktke_flwr.runs.method import Method, Option
from fktke_flwr.runs.registry import METHODS, find_method
from fktke_flwr.settings import DEFAULT_MODEL, IMAGE_MODELS, Settings, default_models, parse

AUTO = "auto"
"""A setting whose default depends on the method takes this word for that default."""


def resolve_settings(given: Mapping[str, object], *, images: bool = False) -> Settings:
    """Validate the settings, drop those that the method ignores, and fill in its defaults."""
    chosen = validated(given)
    method = method_in(given)
    ignored = ignored_keys(method, chosen)
    models = ["backbone", "encoder"] if method.is_fktke else [] if images else ["backbone"]
    values = {
        **default_models(chosen.get("language"), *models),
        **method.defaults,
        **(method.image_defaults if images else {}),
        **{key: value for key, value in chosen.items() if key not in ignored},
    }
    if images and values.get("backbone", DEFAULT_MODEL) == DEFAULT_MODEL:
        values["backbone"] = IMAGE_MODELS[0]
    return Settings(**parse(settings_schema(method), values).model_dump())


def method_in(given: Mapping[str, object]) -> Method:
    """Return the method that the given settings choose."""
    return find_method(str(given.get("strategy", Settings().strategy)).strip())


def validated(given: Mapping[str, object]) -> dict[str, Any]:
    """Return the given settings in their own types, without those that are `auto`."""
    method = method_in(given)
    automatic = {*auto_keys(), *method.defaults, *method.image_defaults}
    chosen = {key: one for key, one in given.items() if not (key in automatic and one == AUTO)}
    return parse(settings_schema(method), chosen).model_dump(exclude_unset=True)


def ignored_settings(given: Mapping[str, object]) -> list[str]:
    """Return the keys among the given settings for which their strategy has no use."""
    return ignored_keys(method_in(given), validated(given))


def ignored_keys(method: Method, keys: Iterable[str]) -> list[str]:
    """Return those of the keys that only other methods read."""
    foreign = {key for other in METHODS.values() for key in other.keys} - method.keys
    return [key for key in keys if key in foreign]


def auto_keys() -> set[str]:
    """Return the keys whose default depends on the method."""
    return {key for one in METHODS.values() for key in (*one.defaults, *one.image_defaults)}


def settings_schema(method: Method | None = None) -> type[Settings]:
    """Return `Settings` with a field for each option of this method or of a built-in one."""
    outside = method.all_options if method and method not in METHODS.values() else ()
    own_keys = {one.key for one in outside}
    others = (one for m in METHODS.values() for one in m.all_options if one.key not in own_keys)
    return _schema(*dict.fromkeys(others), *outside)


def run_config_defaults() -> dict[str, object]:
    """Return what pyproject.toml declares, since `flwr run` lets a user set no other key."""
    defaults = settings_schema()().model_dump(exclude={"actors", "ray_address"})
    return defaults | dict.fromkeys(auto_keys(), AUTO) | {"epsilon": "off"}


@cache
def _schema(*options: Option) -> type[Settings]:
    keys = [*Settings.model_fields, *(one.key for one in options)]
    if clashes := [key for key, count in Counter(keys).items() if count > 1]:
        raise ValueError(f"{clashes[0]} is declared twice; share one Option, or choose another key")
    fields: dict[str, Any] = {
        one.key: (
            Literal[one.choices] if one.choices else type(one.default),
            Field(one.default, gt=one.gt, ge=one.ge, le=one.le),
        )
        for one in options
    }
    return create_model("Schema", __base__=Settings, __cls_kwargs__={"extra": "forbid"}, **fields)
