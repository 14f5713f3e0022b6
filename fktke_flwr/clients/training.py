"""Before the exchange, a client trains its task model and its editor once, and freezes them."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fktke_flwr.clients.context import ClientContext
from fktke_flwr.clients.scoring import embed_test_set
from fktke_flwr.editing.client_model import MODEL_FILE, ClientModel, stored_id
from fktke_flwr.editing.editor import TEXT_TOKENS, Editor
from fktke_flwr.editing.training import TARGET_SUCCESS, EditorTrainer
from fktke_flwr.errors import counted
from fktke_flwr.files import digest, private_folder, write_atomically
from fktke_flwr.models.backbone import Backbone, cached_features, keep_backbone, shared_backbone
from fktke_flwr.models.checkpoints import find_checkpoint, map_outputs
from fktke_flwr.models.encoded import Encoded, EncodedClient
from fktke_flwr.models.encoder import Encoder
from fktke_flwr.models.head import Head, label_codes
from fktke_flwr.models.recipes import Recipe
from fktke_flwr.models.vocabulary import reference_texts
from fktke_flwr.progress import paced
from fktke_flwr.tensor_files import tensor_digest

_BACKBONE_FOLDER = "backbone"
_ENCODER_FOLDER = "encoder"

_FINETUNING_BATCH = 16
_FINETUNING_RATE = 5e-5


def prepare(context: ClientContext) -> ClientModel:
    """Return the client's frozen parts. They are trained only if none on disk would be the same."""
    context.evict_deleted_rows()
    backbone, encoder = _base_models(context)
    model_id = _model_id(context, backbone, encoder)
    private_folder(context.folder)
    if stored_id(context.folder) != model_id:
        if context.earlier_folder and stored_id(context.earlier_folder) == model_id:
            _copy_model(context.earlier_folder, context.folder)
            context.progress("keeps its earlier model")
        else:
            _train(context, model_id, backbone, encoder).save(context.folder)
    return ClientModel.load(context.folder, context.hardware)


def planned_id(context: ClientContext) -> str:
    """Return the id that `prepare` would give the client's frozen parts."""
    return _model_id(context, *_base_models(context))


def untrained_models(context: ClientContext) -> tuple[Backbone, Encoder]:
    """Return the backbone and the encoder, as they are before any training."""
    backbone, encoder = _base_models(context)
    return backbone, _fitted(context, encoder)


def head_backbone(context: ClientContext, backbone: Backbone, encoder: Encoder) -> Backbone:
    """Return the backbone on which heads are fitted to parts of the client's examples.

    A brought or fine-tuned model has seen all the examples, so the encoder stands in for it.
    """
    return encoder.backbone if context.spec.brought or context.spec.finetune_epochs else backbone


def encode_client(context: ClientContext, backbone: Backbone, encoder: Encoder) -> EncodedClient:
    """Return the client's data, ready for heads to be fitted on parts of it."""
    backbone = head_backbone(context, backbone, encoder)
    public = Encoded.of(context.public, backbone, encoder)
    own = Encoded.of(context.examples.texts, backbone, encoder)
    # The guards keep a public text from teaching, but a model's word on one is meant to.
    private = len(context.tables.private)
    own = replace(own, keys=own.keys[:private] + [f"said {key}" for key in own.keys[private:]])
    codes = label_codes(list(context.labels), backbone.width, context.settings.seed)
    head = Head.untrained(cached_features(backbone, _reference_texts(context)), codes)
    return EncodedClient(head, public, own, context.example_labels)


def _base_models(context: ClientContext) -> tuple[Backbone, Encoder]:
    spec, name = context.spec, context.settings.encoder
    embedder = shared_backbone(find_checkpoint(name), context.hardware)
    reading = replace(
        context.reading,
        prefix=context.settings.encoder_prefix and f"{context.settings.encoder_prefix} ",
    )
    encoder = Encoder.unfitted(embedder.with_reading(reading), Recipe.of(embedder.checkpoint))
    if name == spec.model and not spec.brought:  # Then the task model reads as the encoder does.
        return encoder.backbone, encoder
    backbone = shared_backbone(find_checkpoint(spec.model), context.hardware, brought=spec.brought)
    return backbone.with_reading(context.reading), encoder


def _fitted(context: ClientContext, encoder: Encoder) -> Encoder:
    """Fit on the probes if there are any, so that old and new clients measure in one space."""
    return encoder.fitted(context.probes or context.public)


def _reference_texts(context: ClientContext) -> list[str]:
    return reference_texts(context.public, find_checkpoint(context.spec.model), context.labels)


def _model_id(context: ClientContext, backbone: Backbone, encoder: Encoder) -> str:
    # New public texts are no reason to train again, unless private claims rest on an encoder that
    # was fitted to them: when that is fitted must not depend on the examples.
    spec, examples = context.spec, context.examples
    fitted_to = context.probes or (context.settings.epsilon and context.public)
    return digest(
        (backbone.cache_key, encoder.backbone.cache_key, spec.model_labels, spec.finetune_epochs),
        (examples.texts, examples.labels, list(context.labels)),
        (context.settings.seed, context.settings.prompt_tokens),
        *filter(
            None,
            [
                list(map(tensor_digest, encoder.layers.weights.values())),
                fitted_to,
                spec.brought and spec.labels,
                context.settings.is_as_printed,
            ],
        ),
    )


def _train(
    context: ClientContext, model_id: str, backbone: Backbone, encoder: Encoder
) -> ClientModel:
    spec, settings = context.spec, context.settings
    context.progress(f"training on {counted(len(context.examples), 'example')}")
    is_shared = encoder.backbone is backbone and not spec.finetune_epochs
    if spec.finetune_epochs:
        own_copy = Backbone(backbone.checkpoint, context.hardware)
        backbone = own_copy.with_reading(backbone.reading)
        _, head = _heads(context, backbone)
        texts, epochs = context.examples.texts, spec.finetune_epochs
        _finetune(backbone, head, texts, context.example_labels, epochs=epochs, seed=settings.seed)
    if spec.finetune_epochs or not backbone.checkpoint.revision:
        backbone = keep_backbone(backbone, context.folder / _BACKBONE_FOLDER)
    if is_shared:
        encoder = replace(encoder, backbone=backbone)
    elif not encoder.backbone.checkpoint.revision:
        kept = keep_backbone(encoder.backbone, context.folder / _ENCODER_FOLDER)
        encoder = replace(encoder, backbone=kept)

    untrained, head = _heads(context, backbone)
    editor = Editor(
        label_codes(list(context.labels), backbone.width, settings.seed),
        text_width=len(encoder.offset),
        word_width=backbone.word_width,
        prompt_tokens=settings.prompt_tokens,
        text_tokens=0 if settings.is_as_printed else TEXT_TOKENS,
        seed=settings.seed,
    ).to(context.hardware.device)
    fitted_encoder = _fitted(context, encoder)
    if steers := editor.has_prompts:
        texts, own = _reference_texts(context), context.examples.texts
        embeddings = fitted_encoder.cached_embeddings(texts)
        trainer = EditorTrainer(backbone, texts, embeddings, settings.seed)
        trainer.train_shared(editor, untrained, meanwhile=partial(embed_test_set, context))
        if context.probes:  # Then the public texts, if any, need not be like those to come.
            embeddings = torch.cat([embeddings, fitted_encoder.cached_embeddings(own)])
            trainer = EditorTrainer(backbone, texts + own, embeddings, settings.seed)
        if (success := trainer.fit_to_head(editor, head)) < TARGET_SUCCESS:
            steers = settings.is_as_printed
            instead = "" if steers else ", so the client answers with the memory's label"
            context.progress(
                f"warning: prompts steer this model on only {success:.1%} of held-out"
                f" texts{instead};"
                " try more prompt_tokens"
            )
    labels = list(context.labels)
    return ClientModel(model_id, labels, backbone, head, fitted_encoder, editor, steers)


def _heads(context: ClientContext, backbone: Backbone) -> tuple[Head, Head]:
    """Return the head that all clients start from, and this client's own."""
    labels = list(context.labels)
    codes = label_codes(labels, backbone.width, context.settings.seed)
    untrained = Head.untrained(cached_features(backbone, _reference_texts(context)), codes)
    if backbone.brought:
        outputs = map_outputs(
            backbone.checkpoint, labels, context.spec.model_labels, context.spec.labels
        )
        return untrained, untrained.around_classifier(outputs)
    features = cached_features(backbone, context.examples.texts)
    return untrained, untrained.fitted(features, context.example_labels)


def _copy_model(source: Path, target: Path) -> None:
    for name in (_BACKBONE_FOLDER, _ENCODER_FOLDER):
        if (source / name).is_dir():
            shutil.copytree(source / name, target / name, dirs_exist_ok=True)
    # The model file comes last, because its presence says that the rest is there.
    write_atomically(target / MODEL_FILE, (source / MODEL_FILE).read_bytes())


def _finetune(
    backbone: Backbone, head: Head, texts: Sequence[str], labels: Tensor, *, epochs: int, seed: int
) -> None:
    """Train `backbone` in place, under a head that is already fitted and stays fixed.

    The backbone's digests are stale afterwards: save the backbone, and load what was saved.
    """
    head, labels = head.to(backbone.hardware.device), labels.to(backbone.hardware.device)
    weights = list(backbone.model.requires_grad_(True).train().parameters())
    optimiser = torch.optim.AdamW(weights, lr=_FINETUNING_RATE)
    steps = epochs * -(-len(texts) // _FINETUNING_BATCH)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, total_iters=steps)
    with torch.random.fork_rng():  # Dropout draws from the global generator.
        torch.manual_seed(seed)
        for _ in range(epochs):
            batches = torch.randperm(len(texts)).split(_FINETUNING_BATCH)
            for rows in paced(batches, len(batches), "fine-tuning: an epoch's batch"):
                tokens = backbone.tokenize([texts[row] for row in rows])
                optimiser.zero_grad()
                cross_entropy(head.scores(backbone.forward(tokens)), labels[rows]).backward()
                torch.nn.utils.clip_grad_norm_(weights, 1.0)
                optimiser.step()
                schedule.step()
    backbone.model.requires_grad_(False).eval()
