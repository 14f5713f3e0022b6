import torch

import fktke_flwr
from fktke_flwr.texts.passages import Reading
from tests.support import held_out

DISCLAIMER = " ".join(
    f"Clause {number} says that this message is confidential, and meant only for its addressee."
    for number in range(40)
)


def test_the_end_of_a_long_text_counts_unless_it_is_cut(tiny):
    texts = [f"{DISCLAIMER} {end}" for end in ("Cataract", "Broken wrist")]
    assert not torch.allclose(*tiny.features(texts), atol=1e-4)
    assert torch.allclose(*tiny.with_reading(Reading(256)).features(texts), atol=1e-6)


def test_a_long_text_changes_nothing_for_the_others_in_its_batch(tiny):
    together = tiny.features(["Cataract", DISCLAIMER, "Broken wrist"])
    assert torch.allclose(together[::2], tiny.features(["Cataract", "Broken wrist"]), atol=1e-5)


def test_a_question_behind_an_unknown_disclaimer_gets_its_own_answer(run):
    predictor, texts = fktke_flwr.load(run / "clients" / "east"), held_out().texts[:20]
    behind = predictor.predict([f"{DISCLAIMER} {text}" for text in texts])
    assert sum(a == b for a, b in zip(behind, predictor.predict(texts), strict=True)) >= 17
