"""From all that a client knows to its calibrated classifier. See docs/method.md."""

from typing import NamedTuple

import torch
from torch import Tensor

from fktke_flwr.method import calibration
from fktke_flwr.method.calibration import HarmLimit
from fktke_flwr.method.classifier import Classifier
from fktke_flwr.method.model import Evidence, Fit, Model


class Learnt(NamedTuple):
    """A classifier, and what was found on the way."""

    classifier: Classifier
    harm_limit: HarmLimit
    means: Tensor
    counts: Tensor
    """The estimated count of each sum. One of 0 has had no weight."""
    held_out: Tensor = torch.empty(0, 0)
    """The evidence on each own example, had its fold been left out. This is not stored."""
    held_out_answers: Tensor = torch.empty(0, dtype=torch.long)


def learn(evidence: Evidence, is_taken: Tensor, harm_tolerance: float) -> Learnt:
    """Fit the classifier. `is_taken` tells which labels may overrule the task model."""
    own, count, model = evidence.own, len(evidence.names), Model(evidence)
    folds = [Fit(model, own.folds != fold) for fold in own.folds.unique()]

    def in_order(by_fold: list[Tensor]) -> Tensor:
        places = own.folds.argsort(stable=True).argsort()
        return torch.cat([torch.empty(0, count), *by_fold])[places]

    by_centres = in_order([one.nearest.closeness(one.held_out) for one in folds])
    floors, catch_all = torch.full((count,), -1.0), evidence.catch_all
    catch_all = calibration.catch_all(own) if catch_all is None else catch_all
    if catch_all is not None:
        floors[catch_all] = calibration.catch_all_floor(by_centres, own, catch_all)
    found = [one.on_held_out(floors) for one in folds]
    closeness, held_out = (in_order([one[part] for one in found]) for part in (0, 1))
    offsets = calibration.rare_class_offsets(held_out, own, model.is_rare & (floors <= -1))
    held_out += offsets
    limit = calibration.harm_limit(held_out, own, is_taken, harm_tolerance)

    whole = Fit(model, torch.ones_like(own.labels, dtype=torch.bool))
    nearest, support, coefficients = whole.classifier_parts(floors)
    taught = in_order([one.as_if_taught(floors) for one in folds])
    taught += closeness - by_centres.maximum(floors)  # What the public texts have added.
    is_real, (corrections, corrected) = floors <= -1, evidence.corrections
    classifier = Classifier(
        **vars(nearest),
        support=support,
        coefficients=coefficients,
        offsets=offsets,
        margin=torch.tensor(limit.margin),
        is_taught=(~model.is_own).long(),
        temperatures=calibration.temperatures(
            held_out, held_out + taught - closeness, own, model.is_own, model.temperature
        ),
        ordinary=torch.stack(
            [
                calibration.ordinary_closeness(closeness, own, is_real),
                calibration.ordinary_closeness(taught, own, is_real, of_other_classes=True),
            ]
        ),
        corrections=nearest.unit(corrections[corrections.any(dim=1)]),
        corrected_labels=torch.eye(count)[corrected[corrections.any(dim=1)]],
    )
    answers = calibration.answers(held_out, own, is_taken, limit.margin)
    return Learnt(classifier, limit, whole.posterior.means, model.counts, held_out, answers)
