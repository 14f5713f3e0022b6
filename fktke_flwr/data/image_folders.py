"""Find the images in a folder.

`datasets` would guess splits from words in file names, and drop most images for one `night_train`.
"""

from collections.abc import Sequence
from pathlib import Path, PurePath

from fktke_flwr.data.tables import is_table
from fktke_flwr.errors import FktkeError

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
_PARTS = {"train", "val", "valid", "validation", "test"}


def find_images(path: Path, parts: Sequence[str]) -> dict[PurePath, Path]:
    """Return one image, or a folder's, by their paths below it. A folder of tables has none.

    Of a folder that holds nothing but `train`, `test` and the like, the first of `parts` is taken.
    """
    if not path.is_dir():
        return {PurePath(path.name): path} if path.suffix.lower() in _SUFFIXES else {}
    names = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
    visible = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    images = [name for name in visible if name.suffix.lower() in _SUFFIXES]
    others = [name for name in visible if is_table(name) and name.suffix != ".txt"]
    if len(images) <= len(others) or any(name.stem == "metadata" for name in others):
        return {}
    if not (tops := {name.parts[0] for name in images}) <= _PARTS:
        return {PurePath(name): path / name for name in images}
    if not (part := next((part for part in parts if part in tops), None)):
        raise FktkeError(f"{path} has no part {parts[0]}; found {', '.join(sorted(tops))}")
    return {name.relative_to(part): path / name for name in images if name.parts[0] == part}
