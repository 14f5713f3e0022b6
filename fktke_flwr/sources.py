"""Digests of this program's own code, so that a kept result is made anew when its code changes."""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path

from fktke_flwr.files import digest

ROOT = Path(__file__).parents[1]

_IMPORT = re.compile(r"from ((?:fktke_flwr|strategies|experiments)[\w.]*) import (\([^)]*|.*)")
_PROSE = re.compile(r'^ *"""(?s:.*?)"""|(?:^ *|  )# .*', re.MULTILINE)


def source_digest(*modules: str, without: Collection[str] = ()) -> str:
    """Return a digest of the modules and of all that they import, but for some packages.

    Comments, docstrings and spacing do not count.
    """
    names, code = list(modules), {}
    for name in names:  # The list grows meanwhile.
        if name not in code and not name.startswith(tuple(without)):
            code[name], imported = _read(ROOT / f"{name.replace('.', '/')}.py")
            names += imported
    return digest(sorted(filter(None, code.values())))


@cache
def _read(path: Path) -> tuple[str, list[str]]:
    """Return a module's digest, and the names that may be modules among its imports."""
    if not path.is_file():
        return "", []
    code, imported = _PROSE.sub("", path.read_text(encoding="utf-8")), []
    for package, names in _IMPORT.findall(code):
        imported += [package, *(f"{package}.{name}" for name in re.findall(r"\w+", names))]
    return digest("".join(code.split())), imported
