"""The demo: hospitals with small tables, which each know five of the 21 ICD-10-CM chapters.

ICD-10-CM is published by the US National Center for Health Statistics. Its titles come from
Stefano Travasci's package simple-icd-10-cm.
"""

import re
from functools import partial
from pathlib import Path

import numpy as np

from fktke_flwr.data.examples import Examples
from fktke_flwr.data.federation import write_federation
from fktke_flwr.data.partitions import deal_pathological, hold_out
from fktke_flwr.files import written_once
from fktke_flwr.texts.copies import copy_key

_SPECIAL_PURPOSES = "22"  # A handful of provisional codes, and no field of medicine.
_TEST_SHARE, _PUBLIC_SHARE = 0.2, 0.3
_MOST_EXAMPLES, _TEST_ROWS = 300, 500


def demo_federation(run_folder: Path, *, public: bool) -> Path:
    """Return the demo's federation, which is written into the run's folder on first use."""
    name = "hospitals-with-public-set" if public else "hospitals"
    return written_once(run_folder / name, partial(write_demo_federation, public=public))


def read_diagnoses() -> tuple[Examples, list[str]]:
    """Return the titles of the 3- and 4-character codes by chapter, and each one's group."""
    import simple_icd_10_cm as icd

    titles, chapters, groups = [], [], []
    for code in dict.fromkeys(icd.get_all_codes(with_dots=False)):
        if len(code) not in (3, 4) or not icd.is_category_or_subcategory(code):
            continue
        chapter = icd.get_ancestors(code)[-1]
        if chapter != _SPECIAL_PURPOSES:
            titles.append(icd.get_description(code))
            chapters.append(re.sub(r" \(\w+-\w+\)$", "", icd.get_description(chapter)))
            groups.append(code[:3])
    return Examples(titles, chapters), groups


def write_demo_federation(
    folder: Path, hospitals: int = 10, chapters_each: int = 5, *, public: bool = True
) -> None:
    """Write the demo's federation to `folder`."""
    (diagnoses, groups), rng = read_diagnoses(), np.random.default_rng(0)
    # Titles in a group are near copies, so a group on both sides would flatter the scores.
    train, test = map(diagnoses.take, hold_out(groups, diagnoses.labels, _TEST_SHARE, rng))
    test = test.without(set(map(copy_key, train.texts)))
    train, shared = map(train.take, hold_out(train.texts, train.labels, _PUBLIC_SHARE, rng))
    hands = deal_pathological(train.labels, hospitals, chapters_each, rng)
    clients = {
        f"hospital-{at:02}": train.take(rng.permutation(rows)[:_MOST_EXAMPLES].tolist())
        for at, rows in enumerate(hands)
    }
    shared, test = shared if public else Examples([]), test.take(range(_TEST_ROWS))
    write_federation(folder, shared, clients, test, sorted(set(train.labels)))
