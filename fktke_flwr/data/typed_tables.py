"""Tables whose cells have types: Parquet files, and Hugging Face data sets."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class TypedTable:
    """A table's columns, and a way to read the rows of some of them."""

    columns: list[str]
    image_columns: list[str]
    _features: dict[str, Any]
    _records: Callable[[Sequence[str]], Iterable[dict[str, Any]]]

    def rows(self, names: Sequence[str]) -> Iterator[tuple[int, list[object]]]:
        """Yield numbered rows. A `ClassLabel` gives its name, and an image its file's bytes."""
        class_names = [getattr(self._features.get(name), "names", None) for name in names]
        for number, record in enumerate(self._records(names), start=1):
            cells = []
            for name, classes in zip(names, class_names, strict=True):
                cell = record[name]
                if classes and cell is not None:
                    cell = classes[cell] if cell >= 0 else None
                elif name in self.image_columns and isinstance(cell, dict):
                    cell = cell["bytes"]
                cells.append(cell)
            yield number, cells


def open_parquet(path: Path) -> TypedTable:
    """Open a Parquet file, with the features that `datasets` may have left in it."""
    import pyarrow.parquet

    with path.open("rb") as file:
        schema = pyarrow.parquet.read_schema(file)
    features = {}
    if b"ClassLabel" in (schema.metadata or {}).get(b"huggingface", b""):
        from datasets import Features

        features = Features.from_arrow_schema(schema)

    def records(names: Sequence[str]) -> Iterator[dict[str, Any]]:
        with path.open("rb") as file:
            for batch in pyarrow.parquet.ParquetFile(file).iter_batches(
                1024, columns=list(dict.fromkeys(names))
            ):
                yield from batch.to_pylist()

    images = [column.name for column in schema if _holds_files(column.type)]
    return TypedTable(schema.names, images, features, records)


def open_data_set(source: str) -> TypedTable:
    """Open the data set named `NAME[:CONFIG][@SPLIT]`."""
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # That would contact a host beside the hub.
    datasets.disable_progress_bars()
    name, _, split = source.partition("@")
    name, _, config = name.partition(":")
    try:
        data = datasets.load_dataset(name, config or None, split=split or "train")
    except Exception as error:  # The hub, the network and each builder raise their own kinds.
        raise ValueError(f"no file or data set loads by this name: {error}") from error
    images = [name for name, kind in data.features.items() if isinstance(kind, datasets.Image)]

    def records(names: Sequence[str]) -> Iterator[dict[str, Any]]:
        for batch in (
            data.select_columns(list(dict.fromkeys(names))).with_format("arrow").iter(1024)
        ):
            # A folder of images has only their paths, until they are embedded.
            yield from datasets.table.embed_table_storage(batch).to_pylist()

    return TypedTable(data.column_names, images, data.features, records)


def _holds_files(kind: Any) -> bool:
    from pyarrow import types

    if types.is_struct(kind):
        return "bytes" in kind.names
    return bool(types.is_binary(kind) or types.is_large_binary(kind))
