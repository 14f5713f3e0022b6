"""Errors, lines of progress, and the wording of lists and counts in messages."""

from collections.abc import Callable, Iterable, Sequence

Progress = Callable[[str], None]
"""A function that shows the user one line of progress."""


class FktkeError(Exception):
    """A failure that the user can mend. The message names the cause and stands alone."""


class RefusalError(FktkeError):
    """A client will not take part in a run. The cause quotes no private data, so it may travel."""


def refuse(problems: Sequence[str]) -> None:
    """Raise one error that lists all the problems, if there are any."""
    if problems:
        raise FktkeError("\n".join(problems))


def counted(number: int, noun: str) -> str:
    """Count things in a message: `1 class`, `1,200 classes`."""
    ending = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{ending}"


def name_rows(numbers: Sequence[int]) -> str:
    """Name rows in a message: `row 4`, `rows 4, 9`."""
    return f"{'row' if len(numbers) == 1 else 'rows'} {name_some(numbers)}"


def name_some(items: Iterable[object], most: int = 10) -> str:
    """List the first few items in a message, and count the rest."""
    names = [repr(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
