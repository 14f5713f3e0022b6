import pytest
import torch

from fktke_flwr.editing.editor import Editor
from fktke_flwr.editing.training import EditorTrainer
from fktke_flwr.models.backbone import Backbone
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.models.encoder import Encoder
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.models.head import Head, label_codes
from tests.support import LABELS, TINY, held_out, own_examples, public_texts, save_untrained

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def prompted_scores(backbone, head, texts, prompts):
    features = backbone.run(texts) if prompts is None else backbone.run_prompted(texts, prompts, 0)
    return head.scores(features.cpu(), prompted=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("brought", [False, True])
@pytest.mark.parametrize("architecture", ["bert", "distilbert", "roberta", "gpt2"])
def test_a_mixed_batch_gives_the_scores_of_each_text_alone(architecture, brought, device, tmp_path):
    source = save_untrained(architecture, tmp_path, ["c", "a"] if brought else None)
    backbone = Backbone(find_checkpoint(source), Hardware(device), brought=brought)
    head = Head.untrained(backbone.features(public_texts()), label_codes("abc", 64, seed=0))
    head = head.around_classifier([2, 0]) if brought else head
    texts = ["Eye", "Open wound of knee " * 400, "Glaucoma of the left eye"]
    prompts = torch.randn(3, 4, 64, generator=torch.Generator().manual_seed(0)).to(device)

    together = prompted_scores(backbone, head, texts, prompts)

    pairs = zip(texts, prompts, strict=True)
    alone = torch.cat([prompted_scores(backbone, head, [text], one[None]) for text, one in pairs])
    torch.testing.assert_close(together, alone, atol=1e-3, rtol=1e-3)
    assert not torch.allclose(together, prompted_scores(backbone, head, texts, None), atol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_any_labels_prompt_steers_the_unchanged_model_to_that_label(device):
    hardware = Hardware() if device == "cpu" else Hardware.detect("auto")
    backbone, own = Backbone(find_checkpoint(TINY), hardware), own_examples("east")
    codes = label_codes(LABELS, backbone.width, seed=0)
    untrained = Head.untrained(backbone.features(public_texts()), codes)
    own_labels = torch.tensor([LABELS.index(label) for label in own.labels])
    head = untrained.fitted(backbone.features(own.texts), own_labels)
    frozen = [*backbone.model.parameters(), head.weight, head.bias]
    before = [weight.clone() for weight in frozen]
    editor = Editor(codes, text_width=128, word_width=128, prompt_tokens=4).to(device)
    initial = {name: weight.clone() for name, weight in editor.named_parameters()}

    encoder = Encoder.of(backbone, public_texts())
    trainer = EditorTrainer(backbone, public_texts(), encoder.embeddings(public_texts()), seed=0)
    trainer.train_shared(editor, untrained)
    assert trainer.fit_to_head(editor, head) >= 0.99

    assert all(map(torch.equal, before, frozen))
    assert not [n for n, weight in editor.named_parameters() if torch.equal(weight, initial[n])]
    texts = held_out().texts
    embeddings = encoder.cached_embeddings(texts).to(device)
    for label in range(len(LABELS)):
        keys = editor.keys(embeddings, torch.full((len(texts),), label, device=device))
        scores = prompted_scores(backbone, head, texts, editor.prompts(keys))
        assert (scores.argmax(dim=1) == label).float().mean() >= 0.98
        found = (editor.search_vectors(embeddings) @ keys.T).argmax(dim=1).cpu()
        assert (found == torch.arange(len(texts))).float().mean() >= 0.95
