"""Which file of a federation's folder is what, whatever the case of its name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fktke_flwr.data.federation import ClientSpec, beside, client_spec
from fktke_flwr.data.images import open_images
from fktke_flwr.data.tables import format_of, is_table, name_of
from fktke_flwr.errors import FktkeError
from fktke_flwr.settings import ClientSettings, Settings, read_toml

_SHARED_FILES = ("public", "test", "labels")
_MARK_OF_A_COPY = re.compile(r"^copy of |[ _-]+(copy|kopie|copie|copia)( \(?\d+\)?)?$| ?\(\d+\)$")


def find_table(folder: Path, name: str) -> Path | None:
    """Return the table called `name` in any format, if there is one."""
    alike = [path for path in _visible(folder) if name_of(path).casefold() == name.casefold()]
    tables = list(filter(is_table, alike)) or [path for path in alike if path.is_dir()]
    if alike and not tables:
        raise FktkeError(
            f"{alike[0]}: cannot read this file; save it as .csv or .xlsx, or remove it"
        )
    return _only(tables)


@dataclass(frozen=True)
class Listing:
    """A federation's folder, listed once."""

    folder: Path

    @cached_property
    def client_folder(self) -> Path:
        """The folder of the clients' tables and settings."""
        found = [path for path in _visible(self.folder) if path.name.casefold() == "clients"]
        return found[0] if found else self.folder / "clients"

    @cached_property
    def clients(self) -> dict[str, list[Path]]:
        """Each client's table and settings, by its name, sorted."""
        groups = defaultdict(list)
        for path in _visible(self.client_folder):
            # A .txt file has no labels, so here it is somebody's notes.
            is_own = (
                is_table(path) and format_of(path) != ".txt" and path.resolve() not in self._named
            )
            if is_own or _is_settings(path):
                groups[name_of(path).casefold()].append(path)
        by_name = {name_of(min(paths, key=_is_settings)): paths for paths in groups.values()}
        return dict(sorted(by_name.items()))

    def spec(self, name: str, position: int, settings: Settings) -> ClientSpec:
        """Combine a client's own settings, if it has any, with the run's."""
        files, folder = self.clients[name], self.client_folder
        if not name.isprintable():
            raise FktkeError(
                f"the name of {files[0].name!a} is not in UTF-8, or not printable; rename the file"
            )
        original = _MARK_OF_A_COPY.sub("", name.casefold())
        if original != name.casefold() and original in self._folded_names:
            raise FktkeError(
                f"{files[0]} seems to be a copy; move it away, or give it a name of its own"
            )
        path = _only(list(filter(_is_settings, files)))
        own = read_toml(ClientSettings, path) if path else ClientSettings()
        table = _only([one for one in files if one != path])
        data = beside(folder, own.data) if own.data else str(table) if table else None
        if not (data or own.predictions):
            raise FktkeError(f"{path}: add the table {name}.csv, or name one with `data`")
        dealt = {"backbone": settings.backbones[position % len(settings.backbones)]}
        return client_spec(name, data, own, folder, settings.model_copy(update=dealt))

    def holds_images(self, text_column: str) -> bool:
        """Tell whether the federation is one of images. If it is faulty, the checks will say so."""
        with suppress(FktkeError, OSError):
            held = (path for paths in self.clients.values() for path in paths if is_table(path))
            table = find_table(self.folder, "public") or next(held, None)
            return table is not None and open_images(table, [text_column]) is not None
        return False

    def unused(self, specs: dict[str, ClientSpec]) -> Iterator[str]:
        """Say which files no run reads."""
        for path in _visible(self.folder):
            is_known = name_of(path).casefold() in _SHARED_FILES and is_table(path)
            if path.is_file() and not (is_known or path.resolve() in self._named):
                yield f"{path} is not used; the names here are public, test, labels and clients"
        used = {path for paths in self.clients.values() for path in paths}
        for path in _visible(self.client_folder):
            if path not in used and path.resolve() not in self._named:
                yield f"{path} is not a table that can be read, so it is not used as a client"
        for name, spec in specs.items():
            for path in filter(is_table, self.clients[name]):
                if str(path) != spec.data:
                    yield f"{path} is not used, since the client's settings name other `data`"

    @cached_property
    def _folded_names(self) -> set[str]:
        return set(map(str.casefold, self.clients))

    @cached_property
    def _named(self) -> set[Path]:
        """What the clients' settings name, which is no client itself."""
        named = set()
        for path in filter(_is_settings, _visible(self.client_folder)):
            with suppress(FktkeError):  # `spec` will name the fault.
                own = read_toml(ClientSettings, path)
                sources = filter(
                    None,
                    [own.data, own.predictions, own.test, own.unlabelled, own.model, own.backbone],
                )
                named |= {Path(beside(self.client_folder, source)) for source in sources}
        return named


def _visible(folder: Path) -> list[Path]:
    paths = folder.iterdir() if folder.is_dir() else []
    return sorted(path for path in paths if not path.name.startswith((".", "~$")))


def _is_settings(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def _only(paths: list[Path]) -> Path | None:
    if len(paths) > 1:
        raise FktkeError(
            f"{paths[0].parent}: keep only one of {', '.join(one.name for one in paths)}"
        )
    return paths[0] if paths else None
