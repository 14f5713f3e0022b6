"""A model works in a run, or `check` says what it is."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import torch
import transformers
from torch.nn.functional import normalize

import fktke_flwr
from fktke_flwr.editing.client_model import ClientModel
from fktke_flwr.errors import FktkeError
from fktke_flwr.models.backbone import Backbone
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.models.checks.verdicts import Role, require_working
from fktke_flwr.models.encoder import Encoder
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.models.recipes import Recipe
from fktke_flwr.simulation.in_process import run_in_process
from tests.support import TINY, TINY_SETTINGS, call, held_out

SMALL = {
    **dict.fromkeys(["hidden_size", "embedding_size", "d_model", "n_embd", "emb_dim"], 32),
    **dict.fromkeys(["intermediate_size", "hidden_dim", "ffn_dim", "d_inner"], 64),
    **dict.fromkeys(["num_hidden_layers", "num_attention_heads", "num_key_value_heads"], 2),
    "head_dim": 16,
}
SPECIAL = {
    "opt": {"word_embed_proj_dim": 16},
    "xlnet": {"d_head": 16},
    "longformer": {"attention_window": 8},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "gptj": {"rotary_dim": 8},
}
ARCHITECTURES = [
    *("albert", "bert", "big_bird", "biogpt", "bloom", "camembert", "convbert", "deberta-v2"),
    *(
        "distilbert",
        "electra",
        "ernie",
        "falcon",
        "fnet",
        "gemma",
        "gemma3_text",
        "gpt2",
        "gpt_neo",
    ),
    *("gpt_neox", "gptj", "llama", "longformer", "mistral", "modernbert", "mpnet", "opt", "phi"),
    *("qwen3", "roberta", "roformer", "xlm-roberta", "xlnet"),
]
TEXTS = ["Cataract", "Fracture of the left wrist"]


def save_model(architecture, folder, labels=None, **changes):
    tokenizer = transformers.AutoTokenizer.from_pretrained(TINY)
    usual = transformers.AutoConfig.for_model(architecture)
    values = {
        key: one
        for key, one in SMALL.items()
        if hasattr(usual, key) and (key, architecture) != ("head_dim", "falcon")
    }
    values |= {
        "vocab_size": len(tokenizer),
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    values |= {"id2label": dict(enumerate(labels))} if labels else {}
    config = transformers.AutoConfig.for_model(
        architecture, **values | SPECIAL.get(architecture, {}) | changes
    )
    kind = transformers.AutoModelForSequenceClassification if labels else transformers.AutoModel
    torch.manual_seed(0)
    kind.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.architectures
@pytest.mark.parametrize("brought", [False, True], ids=["backbone", "brought"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_an_architecture_runs_or_is_refused_by_check(
    architecture, brought, federation, tmp_path, monkeypatch
):
    for name, steps in [
        ("_SHARED_STEPS", 8),
        ("_STEPS_PER_CHECK", 1),
        ("_MOST_OWN_CHECKS", 1),
        ("_TRIALS", 21),
    ]:
        monkeypatch.setattr(f"fktke_flwr.editing.training.{name}", steps)  # It need only run.
    model = save_model(architecture, tmp_path / "model", ["cancer", "eye"] * brought)
    (federation / "clients/east.toml").write_text(
        f"{'model' if brought else 'backbone'} = '{model}'"
    )
    (federation / "clients/north.csv").unlink()
    settings = TINY_SETTINGS | {"probe_centres": 0}
    code, out, _ = call(
        "check", federation, *(f"--set={key}={one}" for key, one in settings.items())
    )
    print(out)
    if code:
        assert f"error: client east: {model} " in out
        return
    run_in_process(federation, tmp_path / "run", settings, threads=1)
    east, texts = fktke_flwr.load(tmp_path / "run/clients/east"), held_out().texts[:8]
    assert east.predict(texts) == [east.predict([text])[0] for text in texts]


@pytest.mark.parametrize(
    ("architecture", "labels", "changes", "cause"),
    [
        ("bert", ["toxic"], {}, "a sigmoid or a regression"),
        ("bert", ["a", "b"], {"problem_type": "multi_label_classification"}, "a sigmoid"),
        ("convbert", None, {"initializer_range": 0.2}, "differently alone and in a batch"),
    ],
)
def test_a_model_whose_scores_would_be_wrong_is_refused(
    tmp_path, architecture, labels, changes, cause
):
    checkpoint = find_checkpoint(str(save_model(architecture, tmp_path, labels, **changes)))
    with pytest.raises(FktkeError, match=cause):
        require_working(checkpoint, Role(brought=bool(labels), prompt_tokens=4))


def test_a_brought_model_with_no_position_table_reads_as_far_as_in_transformers(tmp_path):
    save_model("bloom", tmp_path, ["a", "b"])
    backbone = Backbone(find_checkpoint(str(tmp_path)), Hardware(), brought=True)
    text = "so " * 400 + "long"
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path)(text, return_tensors="pt")
    expected = backbone.model(inputs["input_ids"]).logits
    torch.testing.assert_close(backbone.features([text])[:, backbone.width :], expected)


def test_a_tokenizer_in_python_a_last_projection_and_nameless_outputs_work(tmp_path):
    save_model("opt", tmp_path, ["a", "b", "c"])
    (tmp_path / "tokenizer.json").unlink()
    shutil.copy(huggingface_hub.hf_hub_download(TINY, "vocab.txt"), tmp_path)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    config = json.loads((tmp_path / "config.json").read_text())
    del config["id2label"], config["label2id"]
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_labels": 3}))
    require_working(
        checkpoint := find_checkpoint(str(tmp_path)), Role(brought=True, prompt_tokens=4)
    )
    assert len(checkpoint.output_names) == 3
    assert Backbone(checkpoint, Hardware(), brought=True).features(TEXTS).shape == (2, 16 + 3)


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        (lambda at: (at / "model.safetensors").rename(at / "pytorch_model.bin"), "save_pretrained"),
        (lambda at: (at / "adapter_config.json").touch(), "merge_and_unload"),
        (lambda at: (at / "model_head.pkl").touch(), "SetFit"),
        (lambda at: edit_json(at / "config.json", model_type="model2vec"), "distilled from"),
        (
            lambda at: edit_json(
                at / "config.json",
                model_type="own",
                auto_map={
                    "AutoConfig": "own.Config",
                    "AutoModelForSequenceClassification": "own.Model",
                },
            ),
            "remote code",
        ),
        (lambda at: (shutil.rmtree(at), at.touch()), "is a file.*`predictions`"),
    ],
)
def test_another_kind_of_model_gets_advice_that_helps(tmp_path, change, advice):
    change(folder := save_model("bert", tmp_path / "model", ["a", "b"]))
    with pytest.raises(FktkeError, match=advice):
        require_working(find_checkpoint(str(folder)), Role(brought=True))


def test_a_gated_model_is_named(monkeypatch):
    def gated(*_, **__):
        raise huggingface_hub.errors.GatedRepoError.__new__(huggingface_hub.errors.GatedRepoError)

    monkeypatch.setattr("fktke_flwr.models.checkpoints.hf_hub_download", gated)
    with pytest.raises(FktkeError, match="gated; accept its terms"):
        find_checkpoint("some/model")


def test_a_cached_client_answers_without_asking_the_hub(client, monkeypatch):
    asked = []
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    monkeypatch.setattr("socket.getaddrinfo", lambda *address, **_: asked.append(address) or 1 / 0)
    monkeypatch.setattr("fktke_flwr.models.backbone._from_hub", Backbone)
    assert len(fktke_flwr.load(client).predict(TEXTS)) == 2
    assert find_checkpoint(f"{TINY}@{find_checkpoint(TINY).revision}") == find_checkpoint(TINY)
    assert asked == []


@pytest.mark.soak
@pytest.mark.parametrize(("flag", "position"), [("cls_token", 0), ("lasttoken", -1)])
def test_an_encoder_embeds_with_its_own_pooling_and_layers(
    tiny, federation, tmp_path, flag, position
):
    tiny.save(folder := tmp_path / "encoder")
    torch.manual_seed(0)
    dense, kinds = torch.nn.Linear(128, 96), ["Transformer", "Pooling", "Dense", "Normalize"]
    modules = [
        {"type": f"sentence_transformers.models.{kind}", "path": f"{at}_{kind}"}
        for at, kind in enumerate(kinds)
    ]
    files = {
        "modules.json": modules,
        "1_Pooling/config.json": {f"pooling_mode_{flag}": True, "pooling_mode_mean_tokens": False},
        "2_Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
    }
    for name, content in files.items():
        Path(folder, name).parent.mkdir(exist_ok=True)
        Path(folder, name).write_text(json.dumps(content))
    safetensors.torch.save_file(
        dense.state_dict(prefix="linear."), folder / "2_Dense/model.safetensors"
    )

    states = [
        tiny.model(tiny.tokenize([text]).ids).last_hidden_state[0, position] for text in TEXTS
    ]
    expected = normalize(dense(torch.stack(states)).tanh())
    encoder = Encoder.unfitted(tiny, Recipe.of(find_checkpoint(str(folder))))
    torch.testing.assert_close(encoder.embeddings(TEXTS), expected, atol=1e-5, rtol=0)

    if position == 0:
        settings = {"backbone": TINY, "encoder": str(folder), "prompt_tokens": 0}
        run_in_process(federation, tmp_path / "run", settings, threads=1)
        shutil.rmtree(folder)
        stored = ClientModel.load(tmp_path / "run/clients/east", Hardware()).encoder
        torch.testing.assert_close(
            stored.embeddings(TEXTS), normalize(expected - stored.offset), atol=1e-2, rtol=0
        )
