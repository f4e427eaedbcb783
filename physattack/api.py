"""The public Python interface. Everything here is importable from `physattack` itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from physattack.attacks.ledger import verdict_logits
from physattack.data.images import Pixels, read_image
from physattack.data.photos import Photo
from physattack.data.tables import Box
from physattack.errors import InputError
from physattack.evidence.findings import Finding
from physattack.field.compositing import stickered
from physattack.models.assembly import assemble, source_of
from physattack.models.classifier import Classifier, Origin
from physattack.progress import Progress, silent
from physattack.protocol.card import SHIPPED, Inputs, load_card
from physattack.protocol.checking import check
from physattack.protocol.documents import Document
from physattack.protocol.loading import Settings, load_protocol, setting_pairs
from physattack.protocol.schema import Protocol
from physattack.report.page import write_report
from physattack.runs.identity import require_same_drives
from physattack.runs.results import PROTOCOL, Run
from physattack.runs.runner import OnStage, choose_device, execute
from physattack.stages.study import Study
from physattack.stickers.sticker import Sticker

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


def _classifier(model: Model) -> Classifier:
    if isinstance(model, Classifier):
        return model
    if not isinstance(model, str | Path):
        raise InputError(
            "pass a module or function through wrap_model(model, size, classes) first."
        )
    return load_model(model)


def predict(model: Model, images: Sequence[str | Path]) -> list[Prediction]:
    """Classify each file as one crop of a sign."""
    classifier, predictions = _classifier(model), []
    for file in images:
        image = classifier.prepare(Photo(str(file), read_image(Path(file)), 0))
        top = verdict_logits(classifier, image[None])[0].softmax(0).max(0)
        index = int(top.indices)
        predictions.append(
            Prediction(str(file), index, classifier.classes[index], float(top.values))
        )
    return predictions


def apply_sticker(
    sticker: Sticker | str | Path, photo: Pixels | str | Path, box: Box | None = None
) -> Pixels:
    """The photo as (H, W, 3) bytes, with the sticker aligned to the sign in `box` and relit."""
    sticker = sticker if isinstance(sticker, Sticker) else Sticker.load(Path(sticker))
    return stickered(
        read_image(Path(photo)) if isinstance(photo, str | Path) else photo, box, sticker
    )


def _quietly(name: str, finding: Finding, reused: bool) -> None:
    """Report no stage."""


def _study(protocol: Protocol, model: Model | None, device: str, progress: Progress) -> Study:
    where = choose_device(device)
    if isinstance(model, str | Path):
        name = str(Path(model).resolve()) if Path(model).exists() else str(model)
        protocol = protocol.model_copy(update={"model": name})
    elif model is not None:
        protocol = protocol.model_copy(update={"model": "given from Python"})
    classifier = _classifier(protocol.model if model is None else model)
    return Study(protocol, classifier.to(where), progress=progress)


def run(
    protocol: str | Path,
    out: str | Path | None = None,
    stages: Sequence[str] = (),
    settings: Settings = (),
    device: str = "auto",
    model: Model | None = None,
    progress: Progress = silent,
    on_stage: OnStage = _quietly,
) -> Run:
    """Run a protocol into `out` (by default `runs/NAME`), reusing the stages that are unchanged.

    `stages` limits it to those and what they need. `settings` overrides keys of the protocol,
    and `model` its model.
    """
    study = _study(load_protocol(Path(protocol), settings), model, device, progress)
    folder = Path("runs") / Path(protocol).stem if out is None else Path(out)
    return execute(
        study, folder, [stages] if isinstance(stages, str) else stages, on_stage, write_report
    )


def demo(out: str | Path = "runs/demo", **options: Any) -> Run:
    """The whole chain on drawn signs. It takes the options of `run`."""
    return run(SHIPPED / "demo.yaml", out, **options)


def retest(
    baseline: str | Path,
    model: Model,
    out: str | Path,
    settings: Settings = (),
    device: str = "auto",
    progress: Progress = silent,
    on_stage: OnStage = _quietly,
) -> Run:
    """Run the protocol of the run in `baseline` on a new model, and replay its sticker too."""
    earlier = open_run(baseline)
    changes = dict(setting_pairs(settings)) | {"retest.baseline": str(earlier.path)}
    study = _study(load_protocol(earlier.path / PROTOCOL, changes), model, device, progress)
    require_same_drives(study, earlier.summary["audit"])
    return execute(study, Path(out), (), on_stage, write_report)


def open_run(path: str | Path) -> Run:
    """A run's saved results."""
    opened = Run(Path(path))
    if "stages" not in opened.summary:
        raise InputError(f"{path} is not a physattack run.")
    return opened


def rebuild_report(path: str | Path) -> Path:
    """Rebuild a run's report from its saved results, without the model."""
    return write_report(open_run(path))
