"""Methods from the user's own modules and from installed packages."""

import inspect
import re
import sys
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType

from flwr.client import NumPyClient

from fktke_flwr.errors import FktkeError
from fktke_flwr.runs.method import Method, Option, class_of
from fktke_flwr.settings import Settings
from strategies.base import BaseStrategy

_GROUP = "fktke.methods"
_IMPORT_PATH = re.compile(r"\w+(\.\w+)*[.:]\w+")


def installed_methods() -> dict[str, str]:
    """Return the import path of each method that a package has declared, by its name."""
    return {one.name: one.value for one in entry_points(group=_GROUP)}


def is_outside_method(name: str) -> bool:
    """Tell whether a name is an import path or an entry point's, and import nothing."""
    return bool(_IMPORT_PATH.fullmatch(name)) or name in installed_methods()


def import_method(name: str) -> Method:
    """Return the method that a name stands for. Its module may lie in the working folder."""
    path = _path_of(name)
    if path.startswith("__main__"):
        raise FktkeError(
            f"{name}: Flower's processes cannot import a script; put the method in a module"
        )
    search_in(Path.cwd())
    try:
        method = resolve_name(path)
        parts = (
            [class_of(method.client), class_of(method.strategy)]
            if isinstance(method, Method)
            else []
        )
    except Exception as error:  # The module is the user's, and may raise anything.
        raise FktkeError(
            f"cannot import the method {name}: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(method, Method):
        raise FktkeError(f"{name} is a {type(method).__name__}, and no fktke_flwr.methods.Method")
    for part, kind in zip(parts, (NumPyClient, BaseStrategy), strict=True):
        if not (isinstance(part, type) and issubclass(part, kind)):
            raise FktkeError(f"{name}: {part!r} is no subclass of {kind.__name__}")
        if missing := sorted(getattr(part, "__abstractmethods__", ())):
            raise FktkeError(f"{name}: {part.__name__} has to define {missing[0]}")
    if not isinstance(method.options, tuple | list) or not all(
        isinstance(one, Option) and isinstance(one.default, int | float | str)
        for one in method.options
    ):
        raise FktkeError(f"{name}: give options as a tuple of Option, each with a default value")
    keys = [
        *Settings.model_fields,
        "client",
        "round",
        "metric",
        "value",
        *(one.key for one in method.all_options),
    ]
    if taken := [key for key in keys if keys.count(key) > 1]:
        raise FktkeError(f"{name}: the key {taken[0]} is taken; give the option another")
    if method.is_fktke:
        raise FktkeError(f"{name}: only the built-in methods may set is_fktke")
    return method


def home_of(name: str) -> Path | None:
    """Return the folder from which an imported method's package came."""
    package = sys.modules[re.split("[.:]", _path_of(name))[0]]
    file = package.__file__ and Path(package.__file__).resolve()
    if folders := getattr(package, "__path__", None):
        return Path(next(iter(folders))).resolve().parent
    return file.parent if file else None


def sources_of(name: str) -> list[str]:
    """Return the code of the method's module and of its neighbours that it uses, in any depth."""
    modules, home = [sys.modules[re.sub(r"[.:]\w+$", "", _path_of(name))]], home_of(name)
    method = import_method(name)
    modules += [sys.modules[class_of(part).__module__] for part in (method.client, method.strategy)]
    packages = {module.__name__.partition(".")[0] for module in modules[:1]}

    def is_neighbour(module: ModuleType) -> bool:
        file = getattr(module, "__file__", None)
        return bool(file) and (
            Path(str(file)).parent == home or module.__name__.partition(".")[0] in packages
        )

    for module in filter(is_neighbour, modules):  # The list grows meanwhile.
        modules += {*filter(None, map(inspect.getmodule, vars(module).values()))} - {*modules}
    files = sorted({str(module.__file__) for module in modules if is_neighbour(module)})
    return [Path(file).read_text(errors="replace") for file in files]


def search_in(folder: Path | None) -> None:
    """Look for modules in a folder too, but last, so that none hides an installed one."""
    if folder and str(folder) not in sys.path:
        sys.path.append(str(folder))


def _path_of(name: str) -> str:
    return name if _IMPORT_PATH.fullmatch(name) else installed_methods()[name]
