"""Loading, asking, hardening and certifying a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from physattack.data.images import read_image
from physattack.data.photos import Photo
from physattack.defences.smoothing import Sampling
from physattack.errors import InputError
from physattack.evidence.classes import MAX_CLASS_DROP
from physattack.models.assembly import assemble, source_of
from physattack.models.classifier import Classifier, Origin, verdict_logits
from physattack.progress import Progress, silent
from physattack.protocol.card import Inputs, load_card
from physattack.protocol.checking import check
from physattack.protocol.documents import Document
from physattack.report.certificates import write_certificates
from physattack.runs.certifying import certify_model
from physattack.runs.hardening import Hardening, harden_model
from physattack.runs.runner import choose_device

Model = str | Path | Classifier
"""`reference`, the path of a model card, or what `load_model` or `wrap_model` returned."""


@dataclass(frozen=True)
class Prediction:
    file: str
    class_id: int
    label: str
    confidence: float


def load_model(model: str | Path) -> Classifier:
    """A `torch.nn.Module` from RGB in [0, 1], NCHW, of any size, to logits."""
    return load_card(model)


def wrap_model(
    model: nn.Module | Callable[[Any], Any],
    size: int | Sequence[int],
    classes: str | int | Sequence[str],
    scorer: Callable[[Any], Any] | None = None,
    **card: Any,
) -> Classifier:
    """A module, or a function from a batch to scores, with the keys of a model card.

    A module is copied, so the caller's own is never changed. With a `scorer`, every figure comes
    from that, and `model` gives only gradients.
    """
    values = {"size": size, "classes": classes} | card
    inputs = check(Document("wrap_model", Path(), values), Inputs)
    if not callable(model):
        raise InputError("wrap_model takes an nn.Module or a function; for a card, use load_model.")
    source = source_of(model, inputs.output)
    scoring = None if scorer is None else source_of(scorer, inputs.output)
    origin = Origin(getattr(model, "__name__", type(model).__name__))
    return assemble(source, inputs.classes, inputs.preprocessing, inputs.squeezing, origin, scoring)


def classifier_of(model: Model) -> Classifier:
    if isinstance(model, Classifier):
        return model
    if not isinstance(model, str | Path):
        raise InputError(
            "pass a module or function through wrap_model(model, size, classes) first."
        )
    return load_model(model)


def predict(model: Model, images: Sequence[str | Path]) -> list[Prediction]:
    """Classify each file as one crop of a sign."""
    classifier, predictions = classifier_of(model), []
    for file in images:
        image = classifier.prepare(Photo(str(file), read_image(Path(file)), 0))
        top = verdict_logits(classifier, image[None])[0].softmax(0).max(0)
        index = int(top.indices)
        predictions.append(
            Prediction(str(file), index, classifier.classes[index], float(top.values))
        )
    return predictions


def harden(
    model: str | Path,
    data: str | Path,
    out: str | Path,
    test: str | Path | None = None,
    samples: int = 100,
    device: str = "auto",
    progress: Progress = silent,
    max_class_drop: float = MAX_CLASS_DROP,
    **plan: Any,
) -> pd.DataFrame:
    """Fine-tune a card's model on `data`, and a control, into `out/model.yaml` and `control.yaml`.

    `plan` takes `method`, `strength`, `epochs`, `learning_rate`, `batch`, `protect`, `favour`,
    `shift` and `seed`. With a `test` set, it returns each model's accuracy, clean and on `samples`
    changed images. `out/classes.csv` has each class's, and marks those that fell by more than
    `max_class_drop`.
    """
    plan["protect"] = tuple(map(str, plan.get("protect", ())))
    plan["shift"] = {str(k): float(v) for k, v in (plan.get("shift") or {}).items()} or None
    return harden_model(
        model, Path(data), Path(out), Hardening(**plan), Path(test) if test else None, samples,
        choose_device(device), progress, max_class_drop,
    )  # fmt: skip


def certify(
    model: str | Path,
    data: str | Path,
    out: str | Path,
    samples: int = 100,
    seed: int = 0,
    device: str = "auto",
    progress: Progress = silent,
    **sampling: Any,
) -> dict[str, Any]:
    """Certify `samples` images in L2, and write `out/smoothed.yaml` for the chain.

    `sampling` takes `sigma`, `selection`, `estimation` and `alpha`.
    """
    result = certify_model(
        model,
        Path(data),
        Path(out),
        Sampling(**sampling),
        samples,
        seed,
        choose_device(device),
        progress,
    )
    write_certificates(result, Path(out))
    return result
