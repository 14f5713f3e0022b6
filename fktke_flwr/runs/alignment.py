"""Suggest from a run's log which labels mean the same, and draft the clients' `[labels]` tables."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import tomli_w
import torch
from torch import Tensor

from fktke_flwr.clients.broadcasting import unpacked
from fktke_flwr.data.federation import exchange_fingerprint
from fktke_flwr.errors import FktkeError, name_some
from fktke_flwr.files import private_folder, write_atomically
from fktke_flwr.memory import migration
from fktke_flwr.method.alignment import (
    Class,
    Pair,
    centres_of_classes,
    centres_of_public_texts,
    common_names,
    matching_pairs,
)
from fktke_flwr.method.probes import cosines_of, decoder
from fktke_flwr.method.summaries import Summary
from fktke_flwr.models.backbone import shared_backbone
from fktke_flwr.models.checkpoints import find_checkpoint
from fktke_flwr.models.encoder import Encoder
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.runs.broadcast_log import BroadcastLog
from fktke_flwr.runs.plan import AnyPlan, Plan

_HEADING = (
    b"# A draft by `fktke align`. Check each line: the client's own name = the common label.\n"
)


@dataclass(frozen=True)
class Alignment:
    """The suggested pairs among the classes that a run's clients claimed."""

    plan: AnyPlan
    classes: list[Class]
    pairs: list[Pair]

    @classmethod
    def of(cls, run_folder: Path, plan: AnyPlan, hardware: Hardware) -> "Alignment":
        """Read the run's log. A coordinator's plan has no public texts, so only probes count."""
        if plan.settings.strategy != "fktke":
            raise FktkeError(
                f"align reads the claims of fktke, and the run is of {plan.settings.strategy}"
            )
        public = plan.read_public().texts if isinstance(plan, Plan) else []
        if isinstance(plan, Plan) and exchange_fingerprint(public, plan.labels) != plan.fingerprint:
            raise FktkeError(f"{plan.public_table} has changed since the run; run again first")
        log = BroadcastLog(run_folder, plan.exchange, list(plan.labels), plan.probes)
        log.resume()
        if not (log.on_probes() or (log.on_public_texts()[0] and public)):
            raise FktkeError(f"{run_folder} holds no claims on probes or on a public set at hand")

        backbone = shared_backbone(find_checkpoint(plan.settings.encoder), hardware)
        encoder = Encoder.of(backbone, plan.probes or public)
        found, labels = _centres(log, plan, encoder, public), list(plan.labels)
        centres = {(client, labels[at]): found[client, at] for client, at in sorted(found)}
        return cls(plan, list(centres), matching_pairs(centres))

    def write_drafts(self, folder: Path) -> list[Path]:
        """Write a TOML file for each client that is to rename a label. No file is overwritten."""
        tables: dict[str, dict[str, str]] = defaultdict(dict)
        for (client, label), name in common_names(self.pairs, self.classes).items():
            if name != label:
                tables[client][label] = name
        paths = {client: folder / f"{client}.toml" for client in sorted(tables)}
        if held := [str(path) for path in paths.values() if path.exists()]:
            raise FktkeError(f"the drafts would overwrite {name_some(held)}; name a new folder")
        if not folder.exists():
            private_folder(folder)
        for client, path in paths.items():
            table = tables[client]
            mapped = self.plan.clients[client].labels if isinstance(self.plan, Plan) else {}
            table |= {own: table.get(label, label) for own, label in mapped.items()}
            content = tomli_w.dumps({"labels": dict(sorted(table.items()))})
            write_atomically(path, _HEADING + content.encode())
        return list(paths.values())


def _centres(
    log: BroadcastLog, plan: AnyPlan, encoder: Encoder, public: list[str]
) -> dict[tuple[str, int], Tensor]:
    """Return each client's centre of each class, from the probes or else from the public texts."""
    found: dict[tuple[str, int], Tensor] = {}
    is_noisy = plan.settings.epsilon is not None
    (clients, *table) = log.on_public_texts()
    texts, probes = map(encoder.cached_embeddings, (public, plan.probes))
    for client, *said in zip(
        clients if public else [], *(torch.tensor(one.T) for one in table), strict=False
    ):
        centres = centres_of_classes(centres_of_public_texts(texts, *said), is_noisy=False)
        found |= {(client, label): one for label, one in centres.items()}
    for client, broadcast in log.on_probes():
        labels, confidences = unpacked(broadcast)
        summary = Summary(labels, cosines_of(confidences) @ decoder(probes))
        if plan.version < 4:
            prior = migration.prior_of_names(
                probes.mean(dim=0).expand(len(plan.labels), -1), probes
            )
            summary = migration.decoded(labels, confidences, probes, prior, is_noisy=is_noisy)
        centres = centres_of_classes(summary, is_noisy=is_noisy)
        found |= {(client, label): one for label, one in centres.items()}
    return found
