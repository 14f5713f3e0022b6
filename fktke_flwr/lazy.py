"""Public names that are imported on first use, because torch takes seconds."""

from collections.abc import Callable, Mapping
from importlib import import_module

_ABOVE_STRATEGIES = ("strategies", ".baselines", ".clients", ".runs", ".simulation")


def on_first_use(module: str, places: Mapping[str, str]) -> Callable[[str], object]:
    """Return the `__getattr__` of a module, given the module that defines each of its names."""

    def find(name: str) -> object:
        if name not in places:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        if places[name].startswith(_ABOVE_STRATEGIES):
            import_module(".processes.environment", __package__).import_own_strategies()
        return getattr(import_module(places[name], __package__), name)

    return find
