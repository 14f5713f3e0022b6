"""An encoder agrees with sentence-transformers itself, or is refused by name."""

import json
import shutil

import pytest
import torch

from fktke_flwr.clients.training import untrained_models
from fktke_flwr.errors import FktkeError
from fktke_flwr.models.backbone import Backbone
from fktke_flwr.models.checkpoints import Checkpoint, find_checkpoint
from fktke_flwr.models.checks.verdicts import Role, require_working
from fktke_flwr.models.encoder import Encoder
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.models.recipes import Recipe
from tests.support import make_context, save_untrained

TEXTS = ["My Card was lost", "hello", "Where is the parcel that I ordered?"]
POOLINGS = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    """Return what saves a tiny random encoder with these modules and settings."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    base = save_untrained("bert", tmp_path_factory.mktemp("base"))

    def saved(after=lambda kinds: [], pooling="mean", reader=None, pooled=None, **whole):
        first = [
            modules.Transformer(base, **reader or {}),
            modules.Pooling(64, pooling, **pooled or {}),
        ]
        model = SentenceTransformer(modules=[*first, *after(modules)], device="cpu", **whole)
        for module in list(model)[2:]:
            for weight in module.parameters():
                torch.nn.init.normal_(weight)
        model.save(folder := str(tmp_path_factory.mktemp("encoder")), create_model_card=False)
        return folder, SentenceTransformer(folder, device="cpu")

    return saved


@pytest.mark.parametrize(
    "how",
    [
        *({"pooling": one} for one in POOLINGS),
        {"pooling": ("cls", "mean")},
        {
            "after": lambda kinds: [
                kinds.Dense(64, 32),
                kinds.Normalize(),
                kinds.Dense(32, 16, bias=False, activation_function=torch.nn.GELU()),
            ]
        },
        {"after": lambda kinds: [kinds.LayerNorm(64), kinds.Dropout(0.5)]},
        {"prompts": {"query": "find: "}, "default_prompt_name": "query"},
        {"reader": {"do_lower_case": True}},
        {"reader": {"max_seq_length": 16}},
    ],
)
def test_an_encoder_agrees_with_sentence_transformers(save, how):
    folder, theirs = save(**how)
    require_working(checkpoint := find_checkpoint(folder), Role(is_encoder=True))
    ours = Encoder.unfitted(Backbone(checkpoint, Hardware()), Recipe.of(checkpoint))
    cosines = torch.cosine_similarity(
        ours.embeddings(TEXTS), theirs.encode(TEXTS, convert_to_tensor=True)
    )
    assert cosines.min() > 0.9999
    assert ours.backbone.window == theirs.max_seq_length


@pytest.mark.parametrize(
    ("how", "named"),
    [
        ({"after": lambda kinds: [kinds.Dense(64, 64, use_residual=True)]}, "use_residual"),
        ({"after": lambda kinds: [kinds.Dense(64, 8, activation_function=torch.nn.ELU())]}, "ELU"),
        ({"after": lambda kinds: [kinds.CNN(64, 8)]}, "CNN"),
        ({"truncate_dim": 16}, "truncate_dim"),
        ({"pooled": {"include_prompt": False}}, "include_prompt"),
    ],
)
def test_what_is_not_applied_is_refused_by_name(save, how, named):
    with pytest.raises(FktkeError, match=named):
        require_working(find_checkpoint(save(**how)[0]), Role(is_encoder=True))


def test_a_missing_module_remote_code_and_a_static_model_are_named(save, tmp_path):
    folder = shutil.copytree(save()[0], tmp_path / "encoder")
    shutil.rmtree(folder / "1_Pooling")
    with pytest.raises(FktkeError, match=r"1_Pooling/config\.json is missing"):
        Recipe.of(find_checkpoint(str(folder)))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"auto_map": {"AutoModel": "own.Model"}})
    )
    with pytest.raises(FktkeError, match="remote code"):
        find_checkpoint(str(folder))
    (folder / "config.json").unlink()
    with pytest.raises(FktkeError, match="a static model"):
        find_checkpoint(str(folder))


def test_offline_a_file_that_the_cache_does_not_know_is_not_taken_for_absent(tmp_path, monkeypatch):
    (snapshot := tmp_path / "models--some--encoder/snapshots" / (commit := "a" * 40)).mkdir(
        parents=True
    )
    (snapshot / "config.json").write_text('{"architectures": ["BertModel"]}')
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(FktkeError, match=r"does not know whether some/encoder has modules\.json"):
        Recipe.of(Checkpoint("some/encoder", commit, ()))
    (absent := snapshot.parent.parent / ".no_exist" / commit).mkdir(parents=True)
    (absent / "modules.json").touch()
    assert Recipe.of(Checkpoint("some/encoder", commit, ())) == Recipe()


def test_one_model_serves_as_both_with_its_own_pooling_and_a_prefix(
    save, shared_federation, tmp_path
):
    folder, theirs = save(pooling="cls")
    settings = {"backbone": folder, "encoder": folder, "encoder_prefix": "query:"}
    backbone, encoder = untrained_models(
        make_context(tmp_path, shared_federation, "east", **settings)
    )
    assert encoder.backbone is backbone
    expected = theirs.encode([f"query: {text}" for text in TEXTS], convert_to_tensor=True)
    torch.testing.assert_close(backbone.features(TEXTS), expected, atol=1e-4, rtol=0)
