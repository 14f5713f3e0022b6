"""The reference tables of the settings and the commands, read off the code."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise, starmap
from typing import Any, Literal, get_args, get_origin

import typer.main
from pydantic.fields import FieldInfo

from experiments.harness.rendering import markdown
from fktke_flwr.cli import app
from fktke_flwr.deployment.site_folder import SiteConfig
from fktke_flwr.runs.method import Method
from fktke_flwr.runs.options import AUTO, auto_keys, ignored_keys, settings_schema
from fktke_flwr.runs.registry import METHODS
from fktke_flwr.settings import ClientSettings, Settings, SharedSettings, Strict

_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
_KINDS = {"bool": "`true`, `false`", "int": "whole"}


def references() -> dict[str, str]:
    """Return each reference by the name of its place."""
    headings = ["key", "default", "values", "used by", "meaning"]
    general = _docstrings(SharedSettings) | _docstrings(Settings)
    options = {one.key: one.description for m in METHODS.values() for one in m.all_options}
    return {
        "settings": markdown(headings, starmap(_setting, general.items())),
        "baseline-settings": markdown(headings, starmap(_setting, options.items())),
        "client-settings": _of_a_file(ClientSettings),
        "site-settings": _of_a_file(SiteConfig),
        "methods": markdown(
            ["strategy", "what it does", "what leaves a client", "its own defaults"],
            [[f"`{name}`", m.summary, m.sends, _defaults(m)] for name, m in METHODS.items()],
        ),
        "commands": "\n\n".join(_commands(typer.main.get_command(app), "fktke")),
    }


def _of_a_file(kind: type[Strict]) -> str:
    rows = [
        [f"`{key}`", _values(kind.model_fields[key]), meaning]
        for key, meaning in _docstrings(kind).items()
    ]
    return markdown(["key", "values", "meaning"], rows)


def _docstrings(kind: type[Strict]) -> dict[str, str]:
    """Return the fields that the class itself declares, each with the docstring below it."""
    [declaration], found = ast.parse(inspect.getsource(kind)).body, {}
    for statement, below in pairwise([*ast.iter_child_nodes(declaration), None]):
        if isinstance(statement, ast.AnnAssign):
            key = ast.unparse(statement.target)
            if not isinstance(below, ast.Expr):
                raise ValueError(f"the setting {key} has no docstring")
            found[key] = " ".join(ast.literal_eval(below.value).split())
    return found


def _setting(key: str, meaning: str) -> list[str]:
    field = settings_schema().model_fields[key]
    default = AUTO if key in auto_keys() else field.default
    shown = str(default).lower() if isinstance(default, bool) else default
    cells = [f"`{key}`", "none" if default is None else f"`{shown}`", _values(field)]
    return [*cells, _users(key), meaning]


def _users(key: str) -> str:
    users = [name for name, method in METHODS.items() if not ignored_keys(method, [key])]
    if users == list(METHODS):
        return "all"
    if users == [name for name, method in METHODS.items() if not method.is_fktke]:
        return "all baselines"
    return ", ".join(f"`{name}`" for name in users)


def _defaults(method: Method) -> str:
    """Spell out what `auto` stands for, on texts and where it differs on images."""
    keys = ["rounds", *(option.key for option in method.options)]
    base = {key: field.default for key, field in settings_schema().model_fields.items()}
    texts = {key: method.defaults.get(key, base[key]) for key in keys if key in auto_keys()}
    on_texts, on_images = (
        ", ".join(f"`{key}={value}`" for key, value in values.items() if key in method.keys)
        for values in (texts, method.image_defaults)
    )
    return on_texts + (on_images and f"; on images {on_images}")


def _values(field: FieldInfo) -> str:
    kinds = [field.annotation, *get_args(field.annotation)]
    if choices := next((get_args(one) for one in kinds if get_origin(one) is Literal), None):
        return ", ".join(f"`{choice}`" for choice in choices)
    words = [_KINDS[name] for one in kinds if (name := getattr(one, "__name__", "")) in _KINDS]
    bounds = [
        f"{sign} {getattr(rule, name):,}"
        for rule in field.metadata
        for name, sign in _BOUNDS.items()
        if hasattr(rule, name)
    ]
    return ", ".join(words + bounds)


def _commands(command: Any, name: str) -> Iterator[str]:
    if hasattr(command, "commands"):
        for below, one in command.commands.items():
            yield from _commands(one, f"{name} {below}")
        return
    needed = [_spelt(one) for one in command.params if one.required]
    yield f"## {name}\n\n`{' '.join([name, *needed])}`\n\n{inspect.cleandoc(command.help)}"
    rows = [[f"`{_spelt(one)}`", _default(one), _unlinked(one.help)] for one in command.params]
    if rows:
        escaped = [[cell.replace("|", r"\|") for cell in row] for row in rows]
        yield markdown(["argument", "default", "meaning"], escaped)


def _unlinked(text: str | None) -> str:
    return (text or "").replace("[", r"\[")


def _spelt(parameter: Any) -> str:
    choices = getattr(parameter.type, "choices", ())
    value = parameter.metavar or "|".join(map(str, choices)) or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return value
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {value}"


def _default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    is_silent = parameter.default in (None, "") or isinstance(parameter.default, bool)
    return "" if is_silent else f"`{parameter.default}`"
