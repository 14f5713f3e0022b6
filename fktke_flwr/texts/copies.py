"""Which texts are copies of each other. Stored files hold these keys, so they never change."""

import hashlib
import re
import unicodedata
from functools import lru_cache

_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)*")


def copy_key(text: str) -> str:
    """Return a digest that copies of a text share, whatever their case, spacing or punctuation."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    kept = "".join(filter(_is_wording, plain))
    return hashlib.sha256((kept or plain).encode(errors="replace")).hexdigest()[:16]


@lru_cache(maxsize=2**14)
def _is_wording(sign: str) -> bool:
    """Tell whether a character is neither punctuation, nor space, nor a control code."""
    return unicodedata.category(sign)[0] not in "PZC"


def correction_key(text: str) -> str:
    """Return what two corrections of one text share. A number's signs count, as in 1.5 and 15."""
    numbers = " ".join(_NUMBER.findall(text)).encode()
    return copy_key(text) + hashlib.sha256(numbers).hexdigest()[:8]
