"""A client's examples, from its table and from what a model of its own said of the public set."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from fktke_flwr.data.examples import Examples, Layout, image_faults
from fktke_flwr.data.federation import ClientSpec
from fktke_flwr.errors import name_rows, refuse
from fktke_flwr.texts.copies import copy_key


@dataclass(frozen=True)
class ClientTables:
    """The labels are the client's own names, spelt as in its settings."""

    spec: ClientSpec
    private: Examples
    predicted: Examples
    """Public texts, with the labels that the client's model gave them."""
    faults: list[str] = field(default_factory=list)

    @classmethod
    def scan(
        cls, spec: ClientSpec, public: Sequence[str], *, row_by_row: bool = False
    ) -> "ClientTables":
        """Return the sound rows, and the faults in the rest.

        With `row_by_row`, no row has any part in the verdict on another.
        """
        layout = replace(Layout.of(spec), person_column=spec.person_column, row_by_row=row_by_row)
        private, faults = layout.scan(spec.data) if spec.data else (Examples([]), [])
        predicted, more = _scan_predictions(spec, public)
        spelt = spec.spellings
        return cls(spec, private.renamed(spelt), predicted.renamed(spelt), faults + more)

    @classmethod
    def read(cls, spec: ClientSpec, public: Sequence[str]) -> "ClientTables":
        """Return the tables, or raise one error that lists all their faults."""
        tables = cls.scan(spec, public)
        refuse(tables.faults)
        return tables

    @property
    def examples(self) -> Examples:
        """The private examples and then the predicted ones, with the federation's labels."""
        return (self.private + self.predicted).renamed(self.spec.labels)

    def within(self, labels: Collection[str]) -> "ClientTables":
        """Leave out the rows whose label is none of the federation's `labels`."""

        def listed(table: Examples) -> Examples:
            shared = table.renamed(self.spec.labels).labels
            return table.take([at for at, label in enumerate(shared) if label in labels])

        return replace(self, private=listed(self.private), predicted=listed(self.predicted))


def scan_own_test(spec: ClientSpec) -> tuple[Examples, list[str]]:
    """Return the client's own test rows with the federation's labels, and the table's faults."""
    if not spec.test:
        return Examples([]), []
    test, faults = Layout.of(spec).scan(spec.test, part="test")
    return test.renamed(spec.former_labels | spec.labels), faults + image_faults(spec.test, test)


def scan_unlabelled(spec: ClientSpec) -> tuple[Examples, list[str]]:
    """Return the client's own unlabelled texts, and the table's faults. Empty cells are none."""
    if not spec.unlabelled:
        return Examples([]), []
    return Layout.of(spec, labelled=False).scan(spec.unlabelled, skip_unlabelled=True)


def _scan_predictions(spec: ClientSpec, public: Sequence[str]) -> tuple[Examples, list[str]]:
    if not (source := spec.predictions):
        return Examples([]), []
    if not public:
        return Examples([]), [f"{source}: predictions are about a public set, and there is none"]
    # The table follows the public set's layout as likely as that of the client's other tables.
    for layout in (
        replace(Layout.of(spec), text_column="text", label_column="label"),
        Layout.of(spec),
    ):
        said, faults = layout.scan(source, skip_unlabelled=True)
        if said:
            break
    text_of = {copy_key(text): text for text in public}
    texts = [text_of.get(copy_key(text), "") for text in said.texts]
    if strays := [row for row, text in zip(said.rows, texts, strict=True) if not text]:
        first = said.texts[texts.index("")]
        faults.append(
            f"{source}: the public set lacks the text in {name_rows(strays)}: {first!r:.60}"
        )
    return replace(said, texts=texts), faults
