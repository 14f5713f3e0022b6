import pytest
import torch
import transformers

from fktke_flwr import progress
from fktke_flwr.errors import FktkeError
from fktke_flwr.models.backbone import Backbone, cached_features
from fktke_flwr.models.checkpoints import Checkpoint, find_checkpoint, map_outputs
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.models.tokens import fixed_shapes
from tests.support import TINY, public_texts, save_untrained

TEXTS = ["Cataract", "Open wound of the left knee, with a foreign body", "Glaucoma, unspecified"]


def open_model(source, **options):
    return Backbone(find_checkpoint(str(source)), Hardware(), **options)


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "roberta", "gpt2"])
def test_a_brought_classifier_gives_its_own_logits_in_a_padded_batch(architecture, tmp_path):
    source = save_untrained(architecture, tmp_path, ["a", "b", "c"])
    model = transformers.AutoModelForSequenceClassification.from_pretrained(source)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    expected = [model(tokenizer(text, return_tensors="pt").input_ids).logits for text in TEXTS]
    logits = open_model(source, brought=True).features(TEXTS)[:, -3:]
    torch.testing.assert_close(logits, torch.cat(expected), atol=1e-5, rtol=1e-4)


def test_threads_change_no_bit(tiny):
    threaded = Backbone(tiny.checkpoint, Hardware(threads=3))
    assert torch.equal(threaded.features(public_texts()), tiny.features(public_texts()))


def test_the_cache_follows_a_change_of_weights_or_texts(tmp_path):
    first = open_model(save_untrained("bert", tmp_path))
    before = cached_features(first, TEXTS)
    assert torch.equal(cached_features(first, TEXTS[::-1]), first.features(TEXTS[::-1]))
    first.model.embeddings.word_embeddings.weight.mul_(-1)
    assert torch.equal(cached_features(first, TEXTS), before)  # It was not computed again.
    first.save(tmp_path / "changed")
    (tmp_path / "changed" / "model.safetensors").replace(tmp_path / "model.safetensors")
    assert not torch.allclose(cached_features(open_model(tmp_path), TEXTS), before)


def test_a_model_with_no_classifier_cannot_be_brought():
    with pytest.raises(FktkeError, match="is not a fine-tuned classifier"):
        open_model(TINY, brought=True)


def test_a_pickled_model_is_refused(tmp_path):
    model = open_model(save_untrained("bert", tmp_path / "safe"))
    model.save(tmp_path / "pickled")
    (tmp_path / "pickled" / "model.safetensors").unlink()
    torch.save(model.model.state_dict(), tmp_path / "pickled" / "pytorch_model.bin")
    with pytest.raises(FktkeError, match="safetensors"):
        open_model(tmp_path / "pickled")


def test_a_model_saved_without_its_tokenizer_is_refused(tmp_path):
    save_untrained("bert", tmp_path)
    for path in tmp_path.glob("token*"):
        path.unlink()
    with pytest.raises(FktkeError, match="tokenizer"):
        open_model(tmp_path)


def test_outputs_map_by_name_and_not_by_order():
    checkpoint = Checkpoint("model", None, ("LABEL_0", "Card Lost", "b"))
    assert map_outputs(checkpoint, ["a", "b", "card_lost"], {"LABEL_0": "a"}, {}) == [0, 2, 1]


@pytest.mark.parametrize(
    ("renamed", "cause"),
    [
        ({}, "'LABEL_0' of model match no single label"),
        ({"LABEL_0": "b"}, "several outputs for 'b'"),
        ({"LABEL_9": "a"}, "no output 'LABEL_9'"),
    ],
)
def test_outputs_that_cannot_be_mapped_are_named(renamed, cause):
    with pytest.raises(FktkeError, match=cause):
        map_outputs(Checkpoint("model", None, ("LABEL_0", "b")), ["a", "b"], renamed, {})


@pytest.mark.parametrize("native", [True, False])
def test_a_cpu_gets_bfloat16_only_where_it_is_native(monkeypatch, native):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert Hardware.detect("auto").bfloat16 is native
    assert Hardware.for_predicting("auto", "cpu").quickest.bfloat16 is native
    assert not Hardware.detect("float32").quickest.bfloat16


def test_batches_of_fixed_shapes_give_each_text_its_features(tiny):
    texts = [" ".join(["eye"] * count) for count in (40, 1, 14, 15, 300)]
    tokens, shapes = tiny.tokenize(texts), set()
    for rows, batch in fixed_shapes(tokens, tiny.window):
        shapes.add(tuple(batch.ids.shape))
        torch.testing.assert_close(
            tiny.forward(batch)[: len(rows)], tiny.forward(tokens[rows]), atol=1e-4, rtol=0
        )
    assert shapes == {(128, 16), (128, 32), (128, 48), (128, 256)}


def test_a_batch_that_runs_out_of_memory_is_halved(tiny, monkeypatch):
    texts, forward = [f"eye {at}" for at in range(9)], Backbone.forward
    expected = tiny.features(texts)

    def on_a_small_card(self, tokens, prompts):
        if len(tokens.ids) > 2:
            raise torch.OutOfMemoryError
        return forward(self, tokens, prompts)

    monkeypatch.setattr(Backbone, "forward", on_a_small_card)
    torch.testing.assert_close(tiny.features(texts), expected, atol=1e-4, rtol=0)


def test_a_long_step_shows_how_far_it_has_come(tiny, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    with progress.reporting((lines := []).append):
        tiny.features(["eye " * 250] * 5)
    assert lines == [f"running the model: batch {number} of 2" for number in (1, 2)]


def test_embedding_a_large_table_counts_through_all_of_it(tiny, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    with progress.reporting((lines := []).append):
        cached_features(tiny, [f"progress {at}" for at in range(2100)])
        tiny.features(["eye " * 250] * 5)
    assert list(dict.fromkeys(lines)) == [
        *(f"embedding texts: block {number} of 3" for number in (1, 2, 3)),
        *(f"running the model: batch {number} of 2" for number in (1, 2)),
    ]
