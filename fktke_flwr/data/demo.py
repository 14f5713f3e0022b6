"""The demo: hospitals that each know five of the 21 ICD-10-CM chapters.

ICD-10-CM is published by the US National Center for Health Statistics. Its titles come from
Stefano Travasci's package simple-icd-10-cm.
"""

import re
from pathlib import Path

import numpy as np

from fktke_flwr.data.examples import Examples
from fktke_flwr.data.partitions import Split, hold_out, split_into_federation
from fktke_flwr.files import written_once
from fktke_flwr.texts.copies import copy_key

_SPECIAL_PURPOSES = "22"  # A handful of provisional codes, and no field of medicine.
_TEST_SHARE = 0.2


def demo_federation(run_folder: Path, *, public: bool = True) -> Path:
    """Return the demo's federation, which is written into the run's folder on first use."""

    def without_public_set(folder: Path) -> None:
        write_demo_federation(folder)
        (folder / "public.csv").unlink()

    if public:
        return written_once(run_folder / "federation", write_demo_federation)
    return written_once(run_folder / "federation-without-public-set", without_public_set)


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


def write_demo_federation(folder: Path, hospitals: int = 10, chapters_each: int = 5) -> None:
    """Write the demo's federation to `folder`."""
    diagnoses, groups = read_diagnoses()
    # Titles in a group are near copies, so a group on both sides would flatter the scores.
    train, test = hold_out(groups, diagnoses.labels, _TEST_SHARE, np.random.default_rng(0))
    unseen = diagnoses.take(test).without({copy_key(diagnoses.texts[row]) for row in train})
    how = Split(
        "pathological", hospitals, classes_per_client=chapters_each, client_prefix="hospital"
    )
    split_into_federation(diagnoses.take(train), unseen, how, folder)
