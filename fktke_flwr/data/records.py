"""Read JSON Lines and JSON arrays. A number stays as it is written."""

import json
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from fktke_flwr.data.columns import MissingColumnsError, Request, Row, as_text, spelt_as_in

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: "")


def read_records(path: Path, request: Request) -> Iterator[Row]:
    """Yield a row for each object. The content tells the format, since `.json` is used for both."""
    keys_in = lru_cache(partial(spelt_as_in, columns=request.columns))
    for number, record in _records(path, request):
        try:
            if not isinstance(record, dict):
                raise ValueError("each row must be one JSON object")
            request.on_header(tuple(record))
            cells = tuple(as_text(record[key]) for key in keys_in(tuple(record)))
            "".join(cells).encode()  # JSON can spell half a character, which nothing can read.
        except ValueError as error:
            kind = MissingColumnsError if isinstance(error, MissingColumnsError) else ValueError
            raise kind(f"row {number}: {error}") from error
        yield Row(number, cells)


def _records(path: Path, request: Request) -> Iterator[tuple[int, object]]:
    with request.open(path) as file:
        is_array = file.read(4096).lstrip().startswith("[")
        file.seek(0)
        if is_array:
            yield from enumerate(_parsed(file.read(), "the file is not one JSON array"), start=1)
        for number, line in enumerate(file, start=1):
            if line.strip():
                yield number, _parsed(line, f"row {number} is not one JSON object")


def _parsed(text: str, fault: str) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        cause = f"{error.msg} at character {error.pos + 1}"
    except RecursionError:
        cause = "it is nested too deeply"
    raise ValueError(f"{fault}: {cause}; write one object for each row, in an array or one a line")
