"""Four support desks with small, untidy tables, which are drawn from CLINC150."""

from collections import defaultdict

import numpy as np

from fktke_flwr.data.examples import Examples

_INTENTS = """
account_blocked application_status apr balance bill_balance bill_due card_declined credit_limit
credit_limit_change credit_score damaged_card expiration_date freeze_account improve_credit_score
interest_rate international_fees min_payment new_card order_checks pay_bill pin_change
redeem_rewards replacement_card_duration report_fraud report_lost_card rewards_balance routing
spending_history transactions transfer
"""
_OTHER = "other"
SIZES = {"east": 225, "north": 390, "south": 300, "west": 150}
_CLASSES_EACH, _NEXT_SMALLER = 12, 0.77
_OTHER_SHARE, _WRONG_SHARE = 0.09, 0.07
_TEST_ROWS_EACH = 30


def desks(
    train: Examples, test: Examples, rng: np.random.Generator
) -> tuple[dict[str, Examples], Examples]:
    """Return each desk's table and the test table. Texts of all further intents are `other`.

    Each intent is a large class at one desk, and perhaps a small one at others.
    """
    intents, texts = rng.permutation(_INTENTS.split()).tolist(), _by_label(train, rng)
    shares = _NEXT_SMALLER ** np.arange(_CLASSES_EACH)
    shares *= (1 - _OTHER_SHARE) / shares.sum()
    tables = {}
    for at, (name, size) in enumerate(SIZES.items()):
        large = intents[at :: len(SIZES)]
        small = rng.permutation([one for one in intents if one not in large]).tolist()
        held = [_OTHER, *(large + small)[:_CLASSES_EACH]]
        labels = [
            label
            for label, share in zip(held, [_OTHER_SHARE, *shares], strict=True)
            for _ in range(round(share * size))
        ]
        rows = [(texts[label].pop(), label) for label in labels if texts[label]]
        given = [
            str(rng.choice([one for one in held if one != label]))
            if rng.random() < _WRONG_SHARE
            else label
            for _, label in rows
        ]
        tables[name] = Examples([text for text, _ in rows], given)
    tested = _by_label(test, np.random.default_rng(0))
    rows = [(text, label) for label, some in tested.items() for text in some[:_TEST_ROWS_EACH]]
    return tables, Examples([text for text, _ in rows], [label for _, label in rows])


def _by_label(table: Examples, rng: np.random.Generator) -> dict[str, list[str]]:
    texts, intents = defaultdict(list), set(_INTENTS.split())
    for row in rng.permutation(len(table)):
        label = table.labels[row]
        texts[label if label in intents else _OTHER].append(table.texts[row])
    return texts
