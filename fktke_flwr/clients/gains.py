"""Compare two memories on a client's own data: its test table, or else its held-out examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from operator import eq
from statistics import fmean

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.errors import counted, name_some
from fktke_flwr.evaluation.details import Change
from fktke_flwr.evaluation.metrics import accuracy_by_class
from fktke_flwr.memory.answering import labels_by_memory
from fktke_flwr.memory.fitting import FittedMemory
from fktke_flwr.models.backbone import cached_features

_BY_CHANCE = 0.05


@dataclass(frozen=True)
class Comparison:
    """The true label of each row, and the answers of two classifiers."""

    truths: Sequence[str]
    old: Sequence[str]
    new: Sequence[str]
    is_held_out: bool
    """Whether the rows are the client's own examples, each answered as if it were unknown."""

    @property
    def accuracy(self) -> Change:
        """The share of right answers."""
        return Change(*(fmean(map(eq, one, self.truths)) for one in (self.old, self.new)))

    @property
    def by_class(self) -> dict[str, Change]:
        """The accuracy on each class, the greatest gain first."""
        old, new = (accuracy_by_class(self.truths, one) for one in (self.old, self.new))
        order = sorted(old, key=lambda label: (old[label] - new[label], label))
        return {label: Change(old[label], new[label]) for label in order}

    @property
    def turned(self) -> tuple[int, int]:
        """How many answers have turned right, and how many wrong."""
        rows = [
            (old == true, new == true)
            for true, old, new in zip(self.truths, self.old, self.new, strict=True)
        ]
        return rows.count((False, True)), rows.count((True, False))

    @property
    def is_clear(self) -> bool:
        """Whether the difference is more than chance would give, by a sign test."""
        count = sum(self.turned)
        return bool(
            2 * sum(comb(count, at) for at in range(min(self.turned) + 1)) / 2**count < _BY_CHANCE
        )

    @property
    def rows(self) -> str:
        """What the comparison rests on, in words."""
        return counted(len(self.truths), "held-out own example" if self.is_held_out else "test row")

    def lines(self) -> list[str]:
        """Say how the new classifier does beside the old one."""
        (old, new), (right, wrong) = self.accuracy, self.turned
        verdict = "better" if new > old else "WORSE" if new < old else "no better and no worse"
        doubt = "" if self.is_clear or new == old else ", which may be chance"
        lines = [
            f"The new classifier is {verdict} on the site's {self.rows}: {new:.1%} are right, where"
            f" {old:.1%} were. {right:,} turned right and {wrong:,} wrong{doubt}."
        ]
        if fallen := [
            label for label, one in reversed(self.by_class.items()) if one.after < one.before
        ]:
            lines.append(f"These classes got worse: {name_some(fallen)}.")
        if self.is_held_out:
            lines.append(
                "Own examples cannot show a gain on classes that the site lacks; a test table can."
            )
        return lines


def compared(
    context: ClientContext, model: ClientModel, old: FittedMemory, new: FittedMemory
) -> Comparison | None:
    """Answer with both memories. Without a test table, that needs both freshly fitted."""
    if test := context.test:
        before, after = (
            labels_by_memory(test.texts, model, one, cached_features) for one in (old, new)
        )
        return Comparison(test.labels, before, after, is_held_out=False)
    truths = [one.label for one in new.memory.anchors.items if one.origin == "example"]
    if not (truths and old.learnt and new.learnt):
        return None
    before, after = (
        [model.labels[at] for at in one.held_out_answers.tolist()]
        for one in (old.learnt, new.learnt)
    )
    return Comparison(truths, before, after, is_held_out=True)
