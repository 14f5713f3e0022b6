"""The reference tables of the settings and the commands, read off the code."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal, get_args, get_origin

import typer.main
from pydantic.fields import FieldInfo

from experiments.harness.rendering import markdown
from fktke_flwr.cli import app
from fktke_flwr.settings import (
    AUTO_SETTINGS,
    ClientSettings,
    RivalSettings,
    Settings,
    SharedSettings,
    Strict,
)

_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
_KINDS = {"bool": "`true`, `false`", "int": "whole"}


def references() -> dict[str, str]:
    """Return each reference by the name of its place."""
    headings = ["key", "default", "values", "meaning"]
    own = [[key, values, meaning] for key, _, values, meaning in _rows(ClientSettings)]
    return {
        "settings": markdown(headings, [*_rows(SharedSettings), *_rows(Settings)]),
        "rival-settings": markdown(headings, _rows(RivalSettings)),
        "client-settings": markdown(["key", "values", "meaning"], own),
        "commands": "\n\n".join(_commands(typer.main.get_command(app), "fktke")),
    }


def _rows(kind: type[Strict]) -> Iterator[list[str]]:
    """Yield the fields that the class itself declares, each with the docstring below it."""
    [declaration] = ast.parse(inspect.getsource(kind)).body
    for statement, below in pairwise([*ast.iter_child_nodes(declaration), None]):
        if isinstance(statement, ast.AnnAssign):
            key = ast.unparse(statement.target)
            if not isinstance(below, ast.Expr):
                raise ValueError(f"the setting {key} has no docstring")
            field = kind.model_fields[key]
            default = "auto" if key in AUTO_SETTINGS else field.default
            shown = str(default).lower() if isinstance(default, bool) else default
            cells = [f"`{key}`", "none" if default is None else f"`{shown}`", _values(field)]
            yield [*cells, ast.literal_eval(below.value)]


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
    rows = [[f"`{_spelt(one)}`", _default(one), one.help or ""] for one in command.params]
    if rows:
        escaped = [[cell.replace("|", r"\|") for cell in row] for row in rows]
        yield markdown(["argument", "default", "meaning"], escaped)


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
