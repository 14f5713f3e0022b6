"""Whether a federation's data and models suit a method, found out before any training."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from fktke_flwr.data.checks import CheckResult, check_tables, require_a_text_per_round
from fktke_flwr.data.federation import ClientSpec
from fktke_flwr.data.listing import Listing
from fktke_flwr.errors import name_some
from fktke_flwr.models.checkpoints import find_checkpoint, map_outputs
from fktke_flwr.models.checks.language import language_errors, unreadable_texts
from fktke_flwr.models.checks.verdicts import Role, require_working
from fktke_flwr.models.vocabulary import probe_texts
from fktke_flwr.privacy.accounting import excess, guarantee_of
from fktke_flwr.runs.options import ignored_settings, resolve_settings, validated
from fktke_flwr.runs.registry import METHODS, find_method
from fktke_flwr.settings import DEFAULT_MODEL, IMAGE_MODELS, Settings

PREDICTIONS_VOID_EPSILON = (
    "epsilon cannot cover predictions, since any record behind the model may change them all"
)


def check_federation(
    federation: Path, given: Mapping[str, object], *, sending: bool = True
) -> tuple[CheckResult, Settings]:
    """Find every problem in a federation, and return the settings with their defaults too."""
    images = Listing(federation).holds_images(resolve_settings(given).text_column)
    settings = resolve_settings(given, images=images)
    method, checked = find_method(settings.strategy), check_tables(federation, settings)
    checked.errors += _method_errors(checked, settings.strategy, images)
    if (method.needs_public_set or images) and not (checked.public or checked.errors):
        checked.errors.append(
            f"{'a run on images' if images else settings.strategy} needs a public set, and"
            f" {federation} has no table such as public.csv"
        )
    checked.errors += _safeguard_errors(checked, settings)
    checked.warnings += [
        f"{settings.strategy} has no use for the setting {key}, and ignores it"
        for key in ignored_settings(given)
    ]
    checked.warnings += _idle_settings(checked, settings, validated(given))
    if sending and method.exchanges != 0:
        checked.errors += _ceiling_errors(checked, settings)
    if settings.epsilon is not None and not checked.lists_labels:
        checked.warnings.append(
            "with no labels.txt the label set is read from the clients' tables, and epsilon does"
            " not hide that set"
        )
    if not images:
        prompt_tokens = settings.prompt_tokens if method.is_fktke else 0
        check_models(checked, settings.encoder if method.is_fktke else None, prompt_tokens)
    if not (images or checked.errors or given.get("language") == "english"):
        remedy = "run with --set language=multilingual, and name no model that reads only English"
        if settings.encoder == settings.backbone == DEFAULT_MODEL:
            remedy = "run with --set language=multilingual"
        with checked.noting_errors():
            encoder = settings.encoder if method.is_fktke else None
            checked.errors += language_errors(checked, encoder, remedy)
    if method.is_fktke and not checked.errors:
        with checked.noting_errors():
            if settings.has_probes:
                checked.probes = probe_texts(find_checkpoint(settings.encoder))
            require_a_text_per_round(settings, len(checked.public), len(checked.probes))
    return checked, settings


def check_models(checked: CheckResult, encoder: str | None, prompt_tokens: int) -> None:
    """Add to `checked` what is wrong with the encoder and with the clients' text models."""
    if encoder:
        with checked.noting_errors("setting encoder"):
            require_working(find_checkpoint(encoder), Role(is_encoder=True))
    users: dict[str, list[ClientSpec]] = {}
    for spec in checked.specs.values():
        users.setdefault(spec.model, []).append(spec)
    for model, specs in users.items():
        names = ", ".join(spec.name for spec in specs[:10])
        if model in IMAGE_MODELS:
            checked.errors.append(f"client {names}: {model} takes images, and the data is text")
            continue
        with checked.noting_errors(f"client {names}"):
            checkpoint = find_checkpoint(model)
            for brought in {spec.brought for spec in specs}:
                require_working(checkpoint, Role(brought=brought, prompt_tokens=prompt_tokens))
            for spec in specs:
                with checked.noting_errors(f"client {spec.name}"):
                    if spec.brought:
                        map_outputs(
                            checkpoint, list(checked.labels), spec.model_labels, spec.labels
                        )
    if not checked.errors:
        checked.warnings += unreadable_texts(checked, encoder)


def _method_errors(checked: CheckResult, strategy: str, images: bool) -> Iterator[str]:
    method, specs = find_method(strategy), checked.specs.values()
    models = sorted({spec.model for spec in specs})
    if images and method.needs_text:
        others = ", ".join(name for name, other in METHODS.items() if not other.needs_text)
        yield f"{strategy} needs text, and this federation has images; for those use {others}"
    if images and (strays := [model for model in models if model not in IMAGE_MODELS]):
        yield f"for images the backbone is {' or '.join(IMAGE_MODELS)}, not {name_some(strays)}"
    if method.needs_one_model and len(models) > 1:
        yield f"{strategy} needs the same backbone at every client, and has {name_some(models)}"
    changed = [spec.name for spec in specs if spec.brought or spec.finetune_epochs]
    if changed and not method.is_fktke:
        yield (
            f"client {', '.join(changed)}: only fktke and fktke-paper take `model` or"
            f" `finetune_epochs`; {strategy} trains a network of its own"
        )


def _safeguard_errors(checked: CheckResult, settings: Settings) -> Iterator[str]:
    """Find the safeguards that are asked for, and that the run would not give."""
    method, faulty = find_method(settings.strategy), settings.faulty_names
    is_unguarded = not method.is_fktke and method.exchanges != 0
    if is_unguarded and settings.epsilon is not None:
        yield f"{settings.strategy} sends {method.sends}, which epsilon cannot protect"
    if faulty and not method.is_fktke:
        yield "only fktke and fktke-paper take faulty_peers"
    if faulty and any(spec.max_epsilon for spec in checked.specs.values()):
        yield "a faulty peer speaks from a client's examples outside its ledger, past max_epsilon"
    if taken := [name for name in faulty if name in checked.specs]:
        yield f"client {taken[0]}: faulty_peers needs that name"
    names = {*checked.specs, *faulty}
    for name, spec in checked.specs.items():
        if spec.predictions and settings.epsilon is not None:
            yield f"client {name}: {PREDICTIONS_VOID_EPSILON}"
        if is_unguarded and spec.block:
            yield f"client {name}: {settings.strategy} cannot block a peer"
        if strangers := sorted(
            one for one in {*spec.block, *spec.vouch} if one == name or one not in names
        ):
            yield f"client {name}: there is no peer {name_some(strangers)} to block or vouch for"


def _ceiling_errors(checked: CheckResult, settings: Settings) -> Iterator[str]:
    """Find the clients that would refuse the run even with nothing spent."""
    for name, spec in checked.specs.items():
        ceiling = spec.max_epsilon
        if ceiling and (refusal := excess(ceiling, [], guarantee_of(settings))):
            yield f"client {name}: {refusal}"


def _idle_settings(
    checked: CheckResult, settings: Settings, given: Collection[str]
) -> Iterator[str]:
    """Find the settings that the method reads, and that another setting or the data leaves idle."""
    method = find_method(settings.strategy)
    limits_harm = any(spec.harm_tolerance < 1 for spec in checked.specs.values())
    if limits_harm and "anchors" in method.keys and not settings.anchors:
        yield "anchors=false leaves harm_tolerance with no effect, so nothing limits the harm"
    on_texts = "" if checked.public.images else "on texts"
    causes = {
        "confidence": "with epsilon" if settings.epsilon else "",
        "relay": "unless probe_centres=0"
        if settings.has_probes and settings.relay == "sparse"
        else "",
        "delta": "" if settings.epsilon else "without epsilon",
        "fault": "" if settings.faulty_peers else "without faulty_peers",
        **dict.fromkeys(["local_learning_rate", "local_epochs", "image_size"], on_texts),
    }
    for key, cause in causes.items():
        if cause and key in given and key in method.keys:
            yield f"the setting {key} has no effect {cause}"
