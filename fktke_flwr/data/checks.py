"""Read a whole federation folder and report all that is wrong with it, with no model loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from fktke_flwr import limits
from fktke_flwr.data.examples import Examples, image_faults, scan_examples
from fktke_flwr.data.federation import ClientSpec, client_names, find_table, read_client_spec
from fktke_flwr.data.labels import class_count_errors, look_alike_warnings, read_label_file
from fktke_flwr.errors import FktkeError
from fktke_flwr.phrases import name_rows, name_some
from fktke_flwr.settings import Settings


@dataclass
class Survey:
    """What a federation folder holds. Errors make a run impossible; warnings do not."""

    public: Examples = field(default_factory=lambda: Examples([]))
    test: Examples = field(default_factory=lambda: Examples([]))
    specs: dict[str, ClientSpec] = field(default_factory=dict)
    clients: dict[str, Examples] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @contextmanager
    def noting_errors(self, subject: str = "") -> Iterator[None]:
        """Note a failure and go on, so that one fault does not hide the next."""
        try:
            yield
        except FktkeError as error:
            self.errors.append(f"{subject}: {error}" if subject else str(error))


def survey_federation(folder: Path, settings: Settings) -> Survey:
    """Read and check every file of the federation in `folder`."""
    if not folder.is_dir():
        raise FktkeError(f"{folder}: no such federation folder")
    survey = Survey()
    _read_shared_tables(survey, folder, settings)
    _read_clients(survey, folder, settings)
    _read_labels(survey, folder)
    _check_kinds(survey)
    _check_queries(survey)
    _check_overlaps(survey)
    return survey


def survey_site(
    spec: ClientSpec, test_table: str | None, public: list[str], labels: dict[str, str]
) -> Survey:
    """Read and check one site's files against the federation's public set and labels."""
    survey = Survey(public=Examples(public), specs={spec.name: spec}, labels=labels)
    examples, survey.errors = scan_examples(spec.data, spec.text_column, spec.label_column)
    survey.clients[spec.name] = examples
    if unlisted := _unlisted(examples, labels):
        survey.errors.append(f"{spec.data}: the federation has no label {unlisted}")
    if test_table:
        survey.test, faults = scan_examples(test_table, spec.text_column, spec.label_column)
        survey.errors += faults
    if unlisted := _unlisted(survey.test, labels):
        survey.warnings.append(f"test rows count as wrong, as there is no label {unlisted}")
    _check_kinds(survey)
    _check_queries(survey)
    _check_overlaps(survey)
    return survey


def require_a_text_per_round(rounds: int, public_size: int) -> None:
    """Refuse more rounds than there are public texts to deal to them."""
    if rounds > public_size:
        raise FktkeError(f"rounds={rounds} is more than the {public_size} public texts")


def _read_shared_tables(survey: Survey, folder: Path, settings: Settings) -> None:
    with survey.noting_errors():
        public = find_table(folder, "public")
        if public is None:
            raise FktkeError(f"{folder}: public.csv, the texts that all clients label, is missing")
        survey.public, faults = scan_examples(
            public, settings.text_column, None, most_rows=limits.PUBLIC_TEXTS
        )
        survey.errors += faults + image_faults(public, survey.public)
    with survey.noting_errors():
        if test := find_table(folder, "test"):
            survey.test, faults = scan_examples(
                test, settings.text_column, settings.label_column, part="test"
            )
            survey.errors += faults + image_faults(test, survey.test)


def _read_clients(survey: Survey, folder: Path, settings: Settings) -> None:
    names = client_names(folder)
    if len(names) < 2:
        survey.errors.append(
            f"{folder / 'clients'}: a federation needs two clients or more, each with a table"
            f" such as NAME.csv; found {len(names)}"
        )
    for position, name in enumerate(names):
        if ";" in name:
            survey.errors.append(f"client {name}: a name cannot hold ';', which separates peers")
        with survey.noting_errors(f"client {name}"):
            spec = survey.specs[name] = read_client_spec(folder, name, position, settings)
            examples, faults = scan_examples(spec.data, spec.text_column, spec.label_column)
            survey.clients[name] = examples
            faults += image_faults(spec.data, examples)
            survey.errors += [f"client {name}: {fault}" for fault in faults]
    survey.warnings += [
        f"{path} is not a table that can be read, so it is no client"
        for path in sorted(folder.glob("clients/[!.~]*"))
        if path.is_file() and path.stem not in names
    ]


def _read_labels(survey: Survey, folder: Path) -> None:
    held = {label for examples in survey.clients.values() for label in examples.labels}
    survey.labels = dict.fromkeys(sorted(held), "")
    if (folder / "labels.txt").exists():
        with survey.noting_errors():
            survey.labels = read_label_file(folder / "labels.txt")
    survey.warnings += look_alike_warnings([*survey.labels, *held, *survey.test.labels])
    for name, examples in survey.clients.items():
        if unlisted := _unlisted(examples, survey.labels):
            survey.errors.append(f"client {name}: labels.txt does not list {unlisted}")
    if not all(survey.clients.values()) or not survey.clients:
        return  # An unreadable client may hold any label, so the rest would mislead.
    survey.errors += class_count_errors(survey.labels)
    if unlisted := _unlisted(survey.test, survey.labels):
        survey.warnings.append(f"test rows count as wrong, as no client has the label {unlisted}")
    if untaught := [label for label in survey.labels if label not in held]:
        survey.warnings.append(f"no client has an example of {name_some(untaught)}")


def _check_kinds(survey: Survey) -> None:
    tables = {f"client {name}": examples for name, examples in survey.clients.items()}
    survey.errors += [
        f"{subject} has {examples.noun}s, and the public set has {survey.public.noun}s"
        for subject, examples in (tables | {"the test table": survey.test}).items()
        if examples and survey.public and examples.noun != survey.public.noun
    ]


def _check_queries(survey: Survey) -> None:
    for name, spec in survey.specs.items():
        if strays := [label for label in spec.query if label not in survey.labels]:
            nearest = name_some(get_close_matches(strays[0], survey.labels, n=3, cutoff=0))
            survey.errors.append(
                f"client {name}: its query has no such label as {name_some(strays)}; the nearest"
                f" are {nearest}"
            )


def _unlisted(examples: Examples, labels: dict[str, str]) -> str:
    pairs = zip(examples.rows, examples.labels, strict=True)
    unlisted = {row: label for row, label in pairs if label not in labels}
    names = name_some(dict.fromkeys(unlisted.values()))
    return f"{names} ({name_rows(list(unlisted))})" if unlisted else ""


def _check_overlaps(survey: Survey) -> None:
    public = {_plain(text) for text in survey.public.texts}
    seen_in_training = set(public)
    for name, examples in survey.clients.items():
        seen_in_training.update(map(_plain, examples.texts))
        if rows := _rows_among(examples, public):
            survey.warnings.append(
                f"client {name}: private {examples.noun}s also occur in the public set:"
                f" {name_rows(rows)}"
            )
    if rows := _rows_among(survey.test, seen_in_training):
        survey.warnings.append(
            f"test {survey.test.noun}s also occur in the clients' tables or the public set, which"
            f" flatters the scores: {name_rows(rows)}"
        )


def _rows_among(examples: Examples, texts: set[str]) -> list[int]:
    pairs = zip(examples.rows, examples.texts, strict=True)
    return [row for row, text in pairs if _plain(text) in texts]


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
