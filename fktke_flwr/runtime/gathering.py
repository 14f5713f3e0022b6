"""Collect a simulation's details from its clients' folders, and leave out any private text."""

from collections.abc import Iterable
from pathlib import Path

from fktke_flwr.data.examples import Examples, scan_examples
from fktke_flwr.evaluation.details import Details
from fktke_flwr.evaluation.results import read_client_details
from fktke_flwr.files import digest
from fktke_flwr.runtime.plan import Plan, digest_of_clients
from fktke_flwr.runtime.run_folder import client_folder

_SHORTEST_QUOTATION = 12  # Shorter texts, such as "no", lie inside many others by chance.


def gather_details(run_folder: Path, plan: Plan) -> Details:
    """Return every scored client's details, with the test texts of its edits."""
    honest = [name for name in plan.clients if name not in plan.faulty]
    clients = {name: read_client_details(client_folder(run_folder, name)) for name in honest}
    test, training = _tables_as_planned(plan, honest)
    private = _PrivateTexts(text for table in training for text in table.texts)
    for one in clients.values():
        one.edits = [
            edit.model_copy(update={"text": test[edit.row]})
            for edit in one.edits
            if test and not any(map(private.overlap, (test[edit.row], edit.source_text)))
        ]
    return Details(
        labels=list(plan.labels),
        public_size=plan.public_size,
        test_size=len(test),
        test_rows_in_training=sum(map(private.hold, test)),
        data_digest=digest(plan.fingerprint, plan.private_digest, plan.test_digest),
        clients=clients,
    )


def _tables_as_planned(plan: Plan, clients: list[str]) -> tuple[list[str], list[Examples]]:
    """Return the test texts and the clients' tables, or nothing if any changed during the run."""
    if plan.test_table is None:
        return [], []
    columns = plan.settings.text_column, plan.settings.label_column
    test, _ = scan_examples(plan.test_table, *columns, part="test")
    specs = [plan.clients[name] for name in clients]
    training = [scan_examples(one.data, one.text_column, one.label_column)[0] for one in specs]
    found = digest(test.texts, test.labels), digest_of_clients(training)
    return (test.texts, training) if found == (plan.test_digest, plan.private_digest) else ([], [])


class _PrivateTexts:
    """It compares texts by their letters and digits alone."""

    def __init__(self, texts: Iterable[str]):
        self._texts = set(map(_folded, texts))

    def hold(self, text: str) -> bool:
        return _folded(text) in self._texts

    def overlap(self, text: str) -> bool:
        """Tell whether the text is one of them, quotes one, or is a part of one."""
        folded = _folded(text)
        return folded in self._texts or (
            len(folded) >= _SHORTEST_QUOTATION
            and any(
                one in folded or folded in one
                for one in self._texts
                if len(one) >= _SHORTEST_QUOTATION
            )
        )


def _folded(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold())) or text
