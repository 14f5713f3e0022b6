"""Read a whole federation folder and find all that is wrong with it, with no model loaded."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from fktke_flwr import limits
from fktke_flwr.data.client_tables import ClientTables, scan_own_test, scan_unlabelled
from fktke_flwr.data.examples import Examples, Layout, image_faults
from fktke_flwr.data.federation import ClientSpec
from fktke_flwr.data.labels import (
    as_listed,
    class_count_errors,
    look_alike_errors,
    read_label_file,
    same_decimals,
)
from fktke_flwr.data.listing import Listing, find_table
from fktke_flwr.errors import FktkeError, name_rows, name_some
from fktke_flwr.settings import Settings, SharedSettings
from fktke_flwr.texts.copies import copy_key, correction_key

_OWN_NAMES = "map your own names to the federation's under [labels] in the client's settings"


@dataclass
class CheckResult:
    """What a federation folder holds. Errors make a run impossible; warnings do not."""

    public: Examples = field(default_factory=lambda: Examples([]))
    test: Examples = field(default_factory=lambda: Examples([]))
    specs: dict[str, ClientSpec] = field(default_factory=dict)
    clients: dict[str, Examples] = field(default_factory=dict)
    tables: dict[str, ClientTables] = field(default_factory=dict)
    own_tests: dict[str, Examples] = field(default_factory=dict)
    unlabelled: dict[str, Examples] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    lists_labels: bool = False
    """Whether a file fixes the labels, which are otherwise those in the clients' tables."""
    probes: list[str] = field(default_factory=list)
    seen_test_rows: set[str] = field(default_factory=set)
    """The `copy_key` of each test row that a client or the public set has too."""
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @contextmanager
    def noting_errors(self, subject: str = "") -> Iterator[None]:
        """Note a failure and go on, so that one fault does not hide the next."""
        try:
            yield
        except FktkeError as error:
            self.errors.append(f"{subject}: {error}" if subject else str(error))


def check_tables(folder: Path, settings: Settings) -> CheckResult:
    """Read and check every file of the federation in `folder`."""
    if not folder.is_dir():
        raise FktkeError(f"{folder}: there is no such federation folder")
    checked = CheckResult()
    _read_shared_tables(checked, folder, settings)
    _read_clients(checked, folder, settings)
    _read_labels(checked, folder, settings)
    _check_kinds(checked)
    _check_own_labels(checked)
    _check_queries(checked)
    _check_overlaps(checked)
    checked.errors += catch_all_errors(settings.catch_all, checked.labels)
    return checked


def catch_all_errors(
    catch_all: str, labels: Collection[str], former: Collection[str] = ()
) -> list[str]:
    """Return an error if the setting names no label."""
    if not catch_all or as_listed(catch_all, [*labels, *former]) in {*labels, *former}:
        return []
    nearest = name_some(get_close_matches(catch_all, labels, n=3, cutoff=0))
    return [
        f"setting catch_all: there is no label {catch_all!r}; list it in labels.txt, or name one"
        f" such as {nearest}"
    ]


def check_site_tables(
    tables: ClientTables, public: list[str], labels: dict[str, str]
) -> CheckResult:
    """Check one site's files against the federation's public set and labels."""
    checked, spec = CheckResult(public=Examples(public), labels=labels), tables.spec
    checked.errors = _add_client(checked, tables)
    if unlisted := _unlisted(checked.clients[spec.name], labels):
        checked.errors.append(
            f"{spec.data or spec.predictions}: the federation has no label {unlisted}; {_OWN_NAMES}"
        )
    _check_kinds(checked)
    _check_own_labels(checked)
    _check_queries(checked)
    _check_overlaps(checked)
    return checked


def require_something_to_label(public_size: int, settings: SharedSettings) -> None:
    """Refuse FKT-KE with neither a public set nor probes."""
    if not (public_size or settings.has_probes):
        raise FktkeError(
            "with no public set the clients can teach only through probes, which need the strategy"
            " fktke and a probe_centres above 0"
        )


def require_a_text_per_round(settings: SharedSettings, public_size: int, probe_count: int) -> None:
    """Refuse a run with more rounds than texts to deal to them."""
    require_something_to_label(public_size, settings)
    if settings.rounds > max(public_size, probe_count):
        count, noun = max((public_size, "public texts"), (probe_count, "probes"))
        raise FktkeError(f"rounds={settings.rounds} is more than the {count} {noun}")


def _read_shared_tables(checked: CheckResult, folder: Path, settings: Settings) -> None:
    with checked.noting_errors():
        if public := find_table(folder, "public"):
            checked.public, faults = Layout.of(settings, labelled=False).scan(
                public, most_rows=limits.PUBLIC_TEXTS
            )
            checked.errors += faults + image_faults(public, checked.public)
    with checked.noting_errors():
        if test := find_table(folder, "test"):
            checked.test, faults = Layout.of(settings).scan(test, part="test")
            checked.errors += faults + image_faults(test, checked.test)


def _read_clients(checked: CheckResult, folder: Path, settings: Settings) -> None:
    listing = Listing(folder)
    names = list(listing.clients)
    if len(names) < 2:
        checked.errors.append(
            f"{folder / 'clients'}: a federation needs two clients or more, each with a table"
            f" such as NAME.csv; the folder has {len(names)}"
        )
    for position, name in enumerate(names):
        if ";" in name:
            checked.errors.append(f"client {name}: a name cannot hold ';', which separates peers")
        with checked.noting_errors(f"client {name}" if name.isprintable() else ""):
            spec = listing.spec(name, position, settings)
            faults = _add_client(checked, ClientTables.scan(spec, checked.public.texts))
            checked.errors += [f"client {name}: {fault}" for fault in faults]
    checked.warnings += listing.unused(checked.specs)


def _add_client(checked: CheckResult, tables: ClientTables) -> list[str]:
    """Add a client's tables to `checked`, and return their faults."""
    spec, name = tables.spec, tables.spec.name
    people = zip(tables.private.rows, tables.private.persons, strict=False)
    if nameless := [row for row, person in people if not person.strip()]:
        checked.warnings.append(
            f"client {name}: {spec.person_column!r} is empty in {name_rows(nameless)}, so no"
            " release covers those texts"
        )
    checked.specs[name], checked.tables[name], checked.clients[name] = spec, tables, tables.examples
    checked.own_tests[name], test_faults = scan_own_test(spec)
    checked.unlabelled[name], faults = scan_unlabelled(spec)
    if rows := _under_two_labels(tables.private.renamed(spec.labels)):
        checked.warnings.append(
            f"client {name}: {spec.data} has the same {tables.private.noun} under different labels"
            f" in {name_rows(rows)}; keep the right ones, unless both labels are meant"
        )
    return tables.faults + image_faults(str(spec.data), tables.private) + test_faults + faults


def _under_two_labels(table: Examples) -> list[int]:
    """Return the rows whose text another row labels otherwise. One cell may hold several labels."""
    labels_of: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for row, text, label in zip(table.rows, table.texts, table.labels, strict=True):
        labels_of[correction_key(text)][row].add(label)
    return [
        row
        for rows in labels_of.values()
        if len(set(map(frozenset, rows.values()))) > 1
        for row in rows
    ]


def _read_labels(checked: CheckResult, folder: Path, settings: Settings) -> None:
    held = {label for examples in checked.clients.values() for label in examples.labels}
    checked.labels = dict.fromkeys(sorted(held), "")
    with checked.noting_errors():
        if file := find_table(folder, "labels"):
            checked.labels, checked.lists_labels = read_label_file(file, settings.encoding), True
    listed = checked.labels if checked.lists_labels else ()
    checked.errors += look_alike_errors([*checked.labels, *held, *checked.test.labels], listed)
    checked.warnings += same_decimals(held.difference(listed))
    for name, examples in checked.clients.items():
        if unlisted := _unlisted(examples, checked.labels):
            checked.errors.append(
                f"client {name}: labels.txt does not list {unlisted}; {_OWN_NAMES}"
            )
    if not all(checked.clients.values()) or not checked.clients:
        return  # An unreadable client may hold any label, so the rest would mislead.
    checked.errors += class_count_errors(checked.labels)
    if unlisted := _unlisted(checked.test, checked.labels):
        checked.warnings.append(f"test rows count as wrong, as no client has the label {unlisted}")
    sizes = Counter(label for examples in checked.clients.values() for label in examples.labels)
    if lone := [label for label, size in sizes.items() if size == 1]:
        checked.warnings.append(
            f"these classes have one example, and may be slips: {name_some(lone, len(lone))}"
        )
    if untaught := [label for label in checked.labels if label not in held]:
        checked.warnings.append(f"no client has an example of {name_some(untaught)}")


def _check_kinds(checked: CheckResult) -> None:
    clients = {f"client {name}": examples for name, examples in checked.clients.items()}
    tables = {"the public set": checked.public, **clients, "the test table": checked.test}
    tables |= {f"the test table of {name}": test for name, test in checked.own_tests.items()}
    nouns = [(subject, examples.noun) for subject, examples in tables.items() if examples]
    checked.errors += [
        f"{subject} has {noun}s, and {nouns[0][0]} has {nouns[0][1]}s"
        for subject, noun in nouns
        if noun != nouns[0][1]
    ]


def _check_own_labels(checked: CheckResult) -> None:
    for name, tables in checked.tables.items():
        mapped, held = tables.spec.labels, {*tables.private.labels, *tables.predicted.labels}
        if strays := [label for label in mapped.values() if label not in checked.labels]:
            checked.errors.append(
                f"client {name}: [labels] maps to {name_some(dict.fromkeys(strays))}, which the"
                ' federation lacks; each line is "its own name" = "the federation\'s label"'
            )
        if unused := [own for own in mapped if own not in held]:
            checked.warnings.append(
                f"client {name}: [labels] names {name_some(unused)}, of which it has no example"
            )
        if unlisted := _unlisted(checked.own_tests[name], checked.labels):
            checked.warnings.append(
                f"client {name}: test rows count as wrong, as there is no label {unlisted}"
            )


def _check_queries(checked: CheckResult) -> None:
    for name, spec in checked.specs.items():
        if strays := [label for label in spec.query if label not in checked.labels]:
            nearest = name_some(get_close_matches(strays[0], checked.labels, n=3, cutoff=0))
            checked.errors.append(
                f"client {name}: the query has no such label as {name_some(strays)}; the nearest"
                f" are {nearest}"
            )


def _unlisted(examples: Examples, labels: dict[str, str]) -> str:
    pairs = zip(examples.rows, examples.labels, strict=True)
    unlisted = {row: label for row, label in pairs if label not in labels}
    names = name_some(dict.fromkeys(unlisted.values()))
    return f"{names} ({name_rows(list(unlisted))})" if unlisted else ""


def _check_overlaps(checked: CheckResult) -> None:
    public = set(map(copy_key, checked.public.texts))
    seen = set(public)
    for name, examples in checked.clients.items():
        seen.update(map(copy_key, examples.texts))
        if rows := _rows_among(checked.tables[name].private, public):
            checked.warnings.append(
                f"client {name}: private {examples.noun}s also occur in the public set:"
                f" {name_rows(rows)}"
            )
    own_tests = {f"client {name}: ": test for name, test in checked.own_tests.items()}
    for name, texts in checked.unlabelled.items():
        test = checked.own_tests[name] or checked.test
        if 2 * len(_rows_among(test, set(map(copy_key, texts.texts)))) > len(test):
            checked.errors.append(
                f"client {name}: {checked.specs[name].unlabelled} holds the test table's texts,"
                " which would flatter the scores; name other texts as `unlabelled`"
            )
    for subject, test in {"": checked.test, **own_tests}.items():
        checked.seen_test_rows |= seen.intersection(map(copy_key, test.texts))
        if rows := _rows_among(test, seen):
            checked.warnings.append(
                f"{subject}test {test.noun}s that a client or the public set has are left out of"
                f" the scores: {name_rows(rows)}"
            )


def _rows_among(examples: Examples, keys: set[str]) -> list[int]:
    pairs = zip(examples.rows, examples.texts, strict=True)
    return [row for row, text in pairs if copy_key(text) in keys]
