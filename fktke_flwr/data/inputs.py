"""Check the texts or images that a caller hands to a predictor."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from fktke_flwr import limits
from fktke_flwr.data.examples import Examples
from fktke_flwr.data.images import decode, encode
from fktke_flwr.errors import FktkeError

Input = str | bytes | Image | NDArray[np.uint8]
"""A text, or an image as a file's bytes, as Pillow's, or as an array."""


def check_texts(texts: Iterable[Input]) -> list[str]:
    """Return the texts without surrounding space, or name the first that cannot be classified."""
    if isinstance(texts, str):
        raise FktkeError("give a list of texts, not one string")
    checked = []
    for index, text in enumerate(texts):
        if not isinstance(text, str) or not text.strip():
            raise FktkeError(f"text {index} is empty or is no string: {text!r:.40}")
        if len(text) > limits.TEXT_CHARACTERS:
            raise FktkeError(f"text {index} is over {limits.TEXT_CHARACTERS:,} characters")
        checked.append(text.strip().encode(errors="replace").decode())
    return checked


def check_images(images: Iterable[Input]) -> Examples:
    """Return the images as files, or name the first that cannot be classified."""
    is_one_array = isinstance(images, np.ndarray) and images.shape[2:] in ((), (3,))
    if is_one_array or isinstance(images, bytes | Image):
        raise FktkeError("give a list of images, not one image")
    files = []
    for index, image in enumerate(images):
        try:
            files.append(_as_file(image))
        except ValueError as error:
            raise FktkeError(f"image {index} {error}") from error
    return Examples.of_images(files)


def _as_file(image: Input) -> bytes:
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
            raise ValueError("is not uint8, as [height, width] or [height, width, 3]")
    elif not isinstance(image, bytes | Image):
        raise ValueError(f"is a {type(image).__name__}, and this classifier takes images")
    file = image if isinstance(image, bytes) else encode(image)
    decode(file)
    return file
