"""Tables whose cells have types: Parquet files, and Hugging Face data sets."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fktke_flwr.data.columns import with_class_names

_ROWS_AT_ONCE = 1024
_PLAIN_BUILDERS = ("csv", "tsv", "json", "text")


@dataclass(frozen=True)
class TypedTable:
    """A table's columns, and a way to read some of them in Arrow's batches."""

    columns: list[str]
    image_columns: list[str]
    _features: dict[str, Any]
    _batches: Callable[[list[str]], Iterable[Any]]

    def rows(self, names: Sequence[str]) -> Iterator[tuple[int, tuple[object, ...]]]:
        """Yield numbered rows. A `ClassLabel` gives its name, and an image its file's bytes."""
        batches = self._batches(list(dict.fromkeys(names)))
        rows = (zip(*(self._cells(one, name) for name in names), strict=True) for one in batches)
        return enumerate(chain.from_iterable(rows), start=1)

    def _cells(self, batch: Any, name: str) -> list[Any]:
        column = batch[name]
        if column.type == "float32":  # Its shortest spelling is what was typed.
            column = column.cast("string").cast("float64")
        cells: list[Any] = column.to_pylist()
        if name in self.image_columns:
            return [cell["bytes"] if isinstance(cell, dict) else cell for cell in cells]
        return with_class_names(cells, self._features.get(name))


def open_parquet(path: Path) -> TypedTable:
    """Open a Parquet file or a folder of parts."""
    return _open_parts(_parquet_parts(path), root=path) if path.is_dir() else _open_parts([path])


def open_data_set(source: str) -> TypedTable | list[Path]:
    """Open the data set named `NAME[:CONFIG][@SPLIT]`, or return its files if they are plain text.

    `datasets` would guess the types of those, and keep a copy that others can read.
    """
    if (
        (folder := Path(source)).is_dir()
        and any(folder.glob("*=*"))
        and any(folder.rglob("*.parquet"))
    ):
        return open_parquet(folder)
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # That would contact a host beside the hub.
    datasets.disable_progress_bars()
    name, _, split = (source, "", "") if Path(source).exists() else source.partition("@")
    name, _, config = (name, "", "") if Path(name).exists() else name.partition(":")
    try:
        if any(Path(name, mark).exists() for mark in ("state.json", "dataset_dict.json")):
            data = datasets.load_from_disk(name)
            data = data[split or "train"] if isinstance(data, dict) else data
        else:
            builder = datasets.load_dataset_builder(name, config or None)
            if Path(name).is_dir() and builder.name in (*_PLAIN_BUILDERS, "parquet"):
                parts = builder.config.data_files
                files = list(
                    map(Path, parts[split or ("train" if parts.keys() - {"test"} else "test")])
                )
                if builder.name != "parquet":
                    return files
                files = [one for one in files if "_temporary" not in one.parts]
                return _open_parts(files, builder.info.features)
            data = datasets.load_dataset(name, config or None, split=split or "train")
    except KeyError as error:
        raise ValueError(f"the data set has no split {error}; name one as {name}@SPLIT") from error
    except Exception as error:  # The hub, the network and each builder raise their own kinds.
        raise ValueError(f"no file or data set loads by this name: {error}") from error
    images = [name for name, kind in data.features.items() if isinstance(kind, datasets.Image)]

    def batches(names: list[str]) -> Iterable[Any]:
        chosen = data.select_columns(names).with_format("arrow").iter(_ROWS_AT_ONCE)
        # A folder of images has only their paths, until they are embedded.
        return map(datasets.table.embed_table_storage, chosen)

    return TypedTable(data.column_names, images, data.features, batches)


def _parquet_parts(folder: Path) -> list[Path]:
    def in_counting_order(path: Path) -> list[object]:
        return [int(one) if one.isdecimal() else one for one in re.split(r"(\d+)", str(path))]

    # As in pyarrow's data sets, nothing counts whose name or folder starts with a dot or a line.
    found = [one for one in folder.rglob("*.parquet") if one.is_file()]
    shown = [
        one for one in found if not any(name[0] in "._" for name in one.relative_to(folder).parts)
    ]
    if not (parts := sorted(shown, key=in_counting_order)):
        raise ValueError("the folder holds no Parquet file")
    return parts


def _open_parts(
    files: Sequence[Path], features: Any = None, root: Path | None = None
) -> TypedTable:
    """Read the first part's schema, with the features that `datasets` may have left in it."""
    import pyarrow.parquet

    with files[0].open("rb") as file:
        schema = pyarrow.parquet.read_schema(file)
    if not features and b"ClassLabel" in (schema.metadata or {}).get(b"huggingface", b""):
        from datasets import Features

        features = Features.from_arrow_schema(schema)

    def batches(names: list[str]) -> Iterator[Any]:
        for path in files:
            with path.open("rb") as file:
                part = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=2**20)
                keys, held = _partition_keys(path, root), part.schema_arrow.names
                if lacking := set(names) - {*held, *keys}:
                    raise ValueError(f"the part {path.name} has no column {min(lacking)!r}")
                inside = [name for name in names if name in held]
                for batch in part.iter_batches(_ROWS_AT_ONCE, columns=inside, use_threads=False):
                    of_folders = {
                        key: pyarrow.array([one] * len(batch)) for key, one in keys.items()
                    }
                    yield of_folders | {name: batch[name] for name in inside}

    images = [column.name for column in schema if _holds_files(column.type)]
    columns = list(dict.fromkeys([*schema.names, *_partition_keys(files[0], root)]))
    return TypedTable(columns, images, features or {}, batches)


def _partition_keys(path: Path, root: Path | None) -> dict[str, str]:
    """Return the cells that a part's folders give all its rows, as in `label=spam/`."""
    pairs = (name.partition("=") for name in (path.parent.relative_to(root).parts if root else ()))
    return {
        unquote(key): unquote(one).replace("__HIVE_DEFAULT_PARTITION__", "")
        for key, sign, one in pairs
        if sign
    }


def _holds_files(kind: Any) -> bool:
    from pyarrow import types

    if types.is_struct(kind):
        return "bytes" in kind.names
    return bool(types.is_binary(kind) or types.is_large_binary(kind))
