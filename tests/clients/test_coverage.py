from fktke_flwr.clients.coverage import is_covered
from tests.clusters import PUBLIC, TRUTH, points


def test_a_class_is_covered_only_by_public_texts_of_its_kind():
    examples, _ = points([3], 20, seed=5)
    assert is_covered(PUBLIC.embeddings, examples.embeddings)
    assert not is_covered(PUBLIC.embeddings[TRUTH != 3], examples.embeddings)
