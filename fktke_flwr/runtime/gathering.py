"""Collect a simulation's details from its clients' folders, and leave out any private text."""

from collections.abc import Collection
from pathlib import Path

from fktke_flwr.data.examples import read_examples, scan_examples
from fktke_flwr.evaluation.details import ClientDetails, Details
from fktke_flwr.evaluation.results import read_client_details
from fktke_flwr.files import digest
from fktke_flwr.runtime.plan import Plan
from fktke_flwr.runtime.run_folder import client_folder

_SHORTEST_QUOTATION = 12  # Shorter texts, such as "no", lie inside many others by chance.


def gather_details(run_folder: Path, plan: Plan) -> Details:
    """Return every scored client's details, with the test texts of its edits."""
    clients = {
        name: read_client_details(client_folder(run_folder, name))
        for name in plan.clients
        if name not in plan.faulty
    }
    test: list[str] = []
    if plan.test_table and any(one.by_class for one in clients.values()):
        columns = plan.settings.text_column, plan.settings.label_column
        test = scan_examples(plan.test_table, *columns, part="test")[0].texts
    if any(one.edits for one in clients.values()):
        private = {
            _folded(text)
            for spec in plan.clients.values()
            for text in read_examples(spec.data, spec.text_column, spec.label_column).texts
        }
        for one in clients.values():
            show_texts(one, test, private)
    return Details(
        labels=list(plan.labels),
        public_size=plan.public_size,
        test_size=len(test),
        data_digest=digest(plan.fingerprint, plan.private_digest, plan.test_digest),
        clients=clients,
    )


def show_texts(details: ClientDetails, test: list[str], private: Collection[str]) -> None:
    """Give each edit its test text. Drop it if either text repeats one of the `private` ones."""
    edits = [edit for edit in details.edits if edit.row < len(test)]
    details.edits = [
        edit.model_copy(update={"text": test[edit.row]})
        for edit in edits
        if not any(_repeats(text, private) for text in (test[edit.row], edit.source_text))
    ]


def _repeats(text: str, private: Collection[str]) -> bool:
    text = _folded(text)
    return text in private or any(one in text for one in private if len(one) >= _SHORTEST_QUOTATION)


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())
