"""Tables of images: Parquet, data sets, folders and MedMNIST's .npz. An image is a file's bytes."""

import io
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fktke_flwr import limits
from fktke_flwr.data import tables
from fktke_flwr.data.columns import as_text, names_all, spelt_as_in
from fktke_flwr.data.typed_tables import TypedTable, open_data_set, open_parquet
from fktke_flwr.errors import FktkeError

# Not all that Pillow reads, since for some formats it starts another program.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP")

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
_PARTS = {"train", "val", "valid", "validation", "test"}


class ImageRow(NamedTuple):
    """An image, which is empty where the table has none, and the other wanted cells."""

    number: int
    file: bytes
    cells: tuple[str, ...]
    path: str = ""
    """The image's path within a folder of images."""


def open_images(
    source: str | Path, columns: Sequence[str], part: str = "train"
) -> Iterator[ImageRow] | None:
    """Return the rows of a table of images, or `None` if `columns[0]` is to be read as text.

    A table that lacks that column gives its one column of images. `part` is the part to read of
    an .npz file or a folder that has several, unless the source names one as `SOURCE@PART`.
    """
    path, parts = _path_and_parts(str(source), part)
    suffix, labelled = path.suffix.lower(), len(columns) > 1
    if suffix == tables.ARRAYS:
        return _read_arrays(path, parts, labelled=labelled)
    if files := _find_images(path, parts):
        return _read_files(source, files, labelled=labelled)
    if suffix != ".parquet" and (tables.is_table(path) or path.is_file()):
        return None
    with tables.naming_faults(source):
        table = open_parquet(Path(source)) if suffix == ".parquet" else open_data_set(str(source))
    if not isinstance(table, TypedTable):
        return None
    named = [name for name in table.columns if names_all([name], columns[:1])]
    images = [name for name in named or table.columns if name in table.image_columns]
    if len(images) > 1:
        raise FktkeError(f"{source}: {', '.join(images)} all hold images; name the column to read")
    return _read_typed(source, table, [*images, *columns[1:]]) if images else None


def test_part_beside(source: str) -> str | None:
    """Return the test part of an .npz file that has a training part too, as MedMNIST's do."""
    if not source.lower().endswith(tables.ARRAYS):
        return None
    with tables.naming_faults(source), zipfile.ZipFile(source) as archive:
        has_both = {"train_images.npy", "test_images.npy"} <= set(archive.namelist())
    return f"{source}@test" if has_both else None


def decode(file: bytes) -> Image.Image:
    """Return an image upright and in RGB, or raise a ValueError that says why there is none."""
    try:
        image = Image.open(io.BytesIO(file), formats=_FORMATS)
        if image.width * image.height <= limits.IMAGE_PIXELS:
            return _in_rgb(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError:
        pass
    except Exception as error:  # Each of Pillow's decoders raises its own kinds.
        raise ValueError(f"is no whole {', '.join(_FORMATS)} file") from error
    raise ValueError(f"has over {limits.IMAGE_PIXELS:,} pixels")


def encode(image: Image.Image | NDArray[np.uint8]) -> bytes:
    """Return an image as a PNG file."""
    file = io.BytesIO()
    picture = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    _in_rgb(ImageOps.exif_transpose(picture)).save(file, "PNG", compress_level=1)
    return file.getvalue()


def pixels(files: Sequence[bytes], side: int) -> NDArray[np.uint8]:
    """Return the images as squares, [images, side, side, 3]."""
    return np.stack([np.asarray(decode(file).resize((side, side))) for file in files])


def _path_and_parts(source: str, part: str) -> tuple[Path, list[str]]:
    """Return the path, and the parts of it that would do, the best first."""
    path, _, named_part = source.rpartition("@")
    if path and Path(path).exists() and not Path(source).exists():
        return Path(path), [named_part]
    return Path(source), [part, "train", "test", ""]


def _in_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # Converting would clip all that is above 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


def _read_typed(
    source: str | Path, table: TypedTable, columns: Sequence[str]
) -> Iterator[ImageRow]:
    with tables.naming_faults(source):
        for number, (file, *cells) in table.rows(spelt_as_in(table.columns, columns)):
            content = file if isinstance(file, bytes) else b""
            yield ImageRow(number, content, tuple(map(as_text, cells)))


def _read_files(
    source: str | Path, files: Mapping[PurePath, Path], *, labelled: bool
) -> Iterator[ImageRow]:
    with tables.naming_faults(source):
        for number, (name, path) in enumerate(files.items(), start=1):
            if labelled and len(name.parts) < 2:
                raise ValueError(f"{name} has no label; put each class's images in a folder")
            if path.stat().st_size > limits.IMAGE_TABLE_BYTES:
                raise ValueError(f"{name} is over {limits.IMAGE_TABLE_BYTES:,} bytes")
            yield ImageRow(number, path.read_bytes(), name.parts[:1] if labelled else (), str(name))


def _read_arrays(path: Path, parts: Sequence[str], *, labelled: bool) -> Iterator[ImageRow]:
    """Read the first of `parts` that the file has."""
    with tables.naming_faults(path), zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        prefixes = [f"{part}_".lstrip("_") for part in parts]
        prefix = next((one for one in prefixes if f"{one}images" in names), prefixes[0])

        def array(name: str) -> NDArray[np.uint8]:
            if name not in names:
                raise ValueError(
                    f"there is no array named {name}; found {', '.join(names) or 'none'}"
                )
            if archive.getinfo(f"{name}.npy").file_size > limits.IMAGE_TABLE_BYTES:
                raise ValueError(f"{name} is over {limits.IMAGE_TABLE_BYTES:,} bytes")
            return np.lib.format.read_array(archive.open(f"{name}.npy"), allow_pickle=False)

        images = _as_images(array(f"{prefix}images"))
        labels = _as_labels(array(f"{prefix}labels"), len(images)) if labelled else None
        for at, image in enumerate(images):
            yield ImageRow(at + 1, encode(image), (labels[at],) if labels else ())


def _as_images(array: NDArray[np.uint8]) -> NDArray[np.uint8]:
    if array.dtype != np.uint8 or array.ndim < 3 or array.shape[3:] not in ((), (1,), (3,)):
        raise ValueError(
            "the images must be uint8, as [images, height, width] or [images, height, width, 3],"
            f" and are {array.dtype} {list(array.shape)}"
        )
    return array[..., 0] if array.shape[3:] == (1,) else array


def _as_labels(array: NDArray[np.uint8], count: int) -> list[str]:
    if array.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"{count:,} images need one label each, and the labels are {list(array.shape)}"
        )
    return [as_text(label) for label in array.reshape(-1).tolist()]


def _find_images(path: Path, parts: Sequence[str]) -> dict[PurePath, Path]:
    """Return one image, or a folder's, by their paths below it. A folder of tables has none.

    `datasets` would guess splits from file names, and drop most images for one `night_train`.
    Of a folder that holds nothing but `train`, `test` and the like, the first of `parts` is taken.
    """
    if not path.is_dir():
        return {PurePath(path.name): path} if path.suffix.lower() in _SUFFIXES else {}
    names = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
    visible = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    images = [name for name in visible if name.suffix.lower() in _SUFFIXES]
    others = [name for name in visible if tables.is_table(name) and name.suffix != ".txt"]
    if len(images) <= len(others) or any(name.stem == "metadata" for name in others):
        return {}
    if not (tops := {name.parts[0] for name in images}) <= _PARTS:
        return {PurePath(name): path / name for name in images}
    if not (part := next((part for part in parts if part in tops), None)):
        raise FktkeError(f"{path} has no part {parts[0]}; found {', '.join(sorted(tops))}")
    return {name.relative_to(part): path / name for name in images if name.parts[0] == part}
