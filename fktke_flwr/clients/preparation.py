"""Before the exchange: train the task model and the editor, once, and freeze them."""

import shutil
from pathlib import Path

from fktke_flwr.clients.site import Site
from fktke_flwr.editing import bundle as bundles
from fktke_flwr.editing.bundle import Bundle
from fktke_flwr.editing.editor import Editor
from fktke_flwr.editing.training import TARGET_SUCCESS, EditorTrainer
from fktke_flwr.files import digest, write_atomically
from fktke_flwr.models.backbone import Backbone, shared_backbone
from fktke_flwr.models.checkpoints import find_checkpoint, map_outputs
from fktke_flwr.models.encoder import Encoder
from fktke_flwr.models.features import cached_features
from fktke_flwr.models.finetuning import finetune
from fktke_flwr.models.head import Head, label_codes
from fktke_flwr.models.keeping import keep_backbone
from fktke_flwr.models.rehearsal import Encoded, Rehearsal
from fktke_flwr.phrases import counted

_BACKBONE_FOLDER = "backbone"
_ENCODER_FOLDER = "encoder"


def prepare(site: Site) -> Bundle:
    """Return the client's frozen parts. They are trained only if none on disk would be the same."""
    backbone, encoder = _base_models(site)
    bundle_id = _bundle_id(site, backbone, encoder)
    site.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if bundles.stored_id(site.folder) != bundle_id:
        if site.earlier_folder and bundles.stored_id(site.earlier_folder) == bundle_id:
            _copy_bundle(site.earlier_folder, site.folder)
            site.report("keeps its earlier model")
        else:
            _train(site, bundle_id, backbone, encoder).save(site.folder)
    return Bundle.load(site.folder, site.hardware)


def planned_id(site: Site) -> str:
    """Return the id that `prepare` would give the client's frozen parts."""
    return _bundle_id(site, *_base_models(site))


def untrained_models(site: Site) -> tuple[Backbone, Encoder]:
    """Return the backbone and the encoder, as they are before any training."""
    backbone, encoder = _base_models(site)
    return backbone, Encoder.fitted(encoder, site.public)


def rehearse(site: Site, backbone: Backbone, encoder: Encoder) -> Rehearsal:
    """Return the client's data, ready for heads to be fitted on parts of it.

    A brought or fine-tuned model has seen all the examples, so the encoder stands in for it.
    """
    if site.spec.brought or site.spec.finetune_epochs:
        backbone = encoder.backbone
    public, own = (Encoded.of(one, backbone, encoder) for one in (site.public, site.examples.texts))
    codes = label_codes(list(site.labels), backbone.width, site.settings.seed)
    return Rehearsal(Head.untrained(public.features, codes), public, own, site.example_labels)


def _base_models(site: Site) -> tuple[Backbone, Backbone]:
    spec, encoder = site.spec, site.settings.encoder
    backbone = shared_backbone(find_checkpoint(spec.model), site.hardware, brought=spec.brought)
    if encoder == spec.model and not spec.brought:
        return backbone, backbone
    return backbone, shared_backbone(find_checkpoint(encoder), site.hardware)


def _bundle_id(site: Site, backbone: Backbone, encoder: Backbone) -> str:
    # The public set is left out: new public texts are no reason to train again.
    return digest(
        (backbone.cache_key, encoder.cache_key, site.spec.model_labels, site.spec.finetune_epochs),
        (site.examples.texts, site.examples.labels, list(site.labels)),
        (site.settings.seed, site.settings.prompt_tokens),
    )


def _train(site: Site, bundle_id: str, backbone: Backbone, encoder: Backbone) -> Bundle:
    spec, settings = site.spec, site.settings
    site.report(f"training on {counted(len(site.examples), 'example')}")
    is_shared = encoder is backbone and not spec.finetune_epochs
    if spec.finetune_epochs:
        backbone = Backbone(backbone.checkpoint, site.hardware)  # A copy of its own to train.
        _, head = _heads(site, backbone)
        texts, epochs = site.examples.texts, spec.finetune_epochs
        finetune(backbone, head, texts, site.example_labels, epochs=epochs, seed=settings.seed)
    if spec.finetune_epochs or not backbone.checkpoint.revision:
        backbone = keep_backbone(backbone, site.folder / _BACKBONE_FOLDER)
    if is_shared:
        encoder = backbone
    elif not encoder.checkpoint.revision:
        encoder = keep_backbone(encoder, site.folder / _ENCODER_FOLDER)

    untrained, head = _heads(site, backbone)
    editor = Editor(
        label_codes(list(site.labels), backbone.width, settings.seed),
        text_width=encoder.width,
        word_width=backbone.word_width,
        prompt_tokens=settings.prompt_tokens,
        seed=settings.seed,
    ).to(site.hardware.device)
    fitted_encoder = Encoder.fitted(encoder, site.public)
    if editor.has_prompts:
        trainer = EditorTrainer(backbone, fitted_encoder, site.public, settings.seed)
        trainer.train_shared(editor, untrained)
        if (success := trainer.fit_to_head(editor, head)) < TARGET_SUCCESS:
            site.report(
                f"warning: prompts steer this model on only {success:.0%} of held-out texts;"
                " try more prompt_tokens"
            )
    return Bundle(bundle_id, list(site.labels), backbone, head, fitted_encoder, editor)


def _heads(site: Site, backbone: Backbone) -> tuple[Head, Head]:
    """Return the head that all clients start from, and this client's own."""
    labels = list(site.labels)
    codes = label_codes(labels, backbone.width, site.settings.seed)
    untrained = Head.untrained(cached_features(backbone, site.public), codes)
    if backbone.brought:
        outputs = map_outputs(backbone.checkpoint, labels, site.spec.model_labels)
        return untrained, untrained.around_classifier(outputs)
    features = cached_features(backbone, site.examples.texts)
    return untrained, untrained.fitted(features, site.example_labels)


def _copy_bundle(source: Path, target: Path) -> None:
    for name in (_BACKBONE_FOLDER, _ENCODER_FOLDER):
        if (source / name).is_dir():
            shutil.copytree(source / name, target / name, dirs_exist_ok=True)
    # Last and atomically, because its presence says that the rest is there.
    write_atomically(target / bundles.FILE_NAME, (source / bundles.FILE_NAME).read_bytes())
