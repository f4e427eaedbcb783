"""`harden`: fine-tune a model and its control, write their cards, and measure all three."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from physattack.attacks.evaluation import evaluate
from physattack.attacks.gradients import Gradients
from physattack.attacks.ledger import Samples
from physattack.attacks.norms import NORMS
from physattack.camera.corruptions import CORRUPTIONS
from physattack.camera.draws import Draws
from physattack.data.classes import require_class
from physattack.data.datasets import Dataset
from physattack.data.images import on_grid
from physattack.data.photos import Photo
from physattack.data.splits import Split
from physattack.defences import sparring
from physattack.defences.hardening import LEAGUE_SHARE, Regimen, fine_tune
from physattack.defences.league import League
from physattack.defences.material import Material
from physattack.defences.sparring import BATCH, METHODS
from physattack.defences.wearers import Wearers
from physattack.errors import InputError, did_you_mean
from physattack.evidence.rates import Grade, rate_of
from physattack.files import write_atomically, write_json
from physattack.models.classifier import Classifier
from physattack.models.trainable import Trainable, trainable
from physattack.progress import Progress, silent
from physattack.protocol.card import CardFile, load_card
from physattack.runs.folder import FORMAT_VERSION
from physattack.runs.jobs import job_folder
from physattack.runs.training import GTSRB_CREDIT
from physattack.stages.study import photos_digest

RESULT = "hardening.json"
_BUDGETS = {"linf": (2 / 255, 8 / 255), "l2": (0.5,)}


@dataclass(frozen=True)
class Hardening:
    """`strength` is ε, the area or sigma. `protect` names the classes that will be validated.

    `favour` is added to their logits after training, so that a doubtful sign leans towards them.
    `shift` adds more logits to any classes, by name.
    """

    method: str = "sticker"
    strength: float | None = None
    epochs: float = 10.0
    learning_rate: float = 1.5e-3
    protect: tuple[str, ...] = ()
    seed: int = 0
    favour: float = 0.0
    batch: int = BATCH
    shift: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"no method '{self.method}'. {did_you_mean(self.method, METHODS)}")
        if not 0 < (1 if self.strength is None else self.strength) <= 1:
            raise InputError("--strength must be above 0 and at most 1, such as 8/255 or 5%.")
        if not (0 < self.epochs <= 10_000 and 0 < self.learning_rate <= 1):
            raise InputError("--epochs must lie between 0 and 10,000, --learning-rate under 1.")
        if not 16 <= self.batch <= 8192:
            raise InputError("--batch must lie between 16 and 8,192.")
        if not all(-10 <= logits <= 10 for logits in (self.favour, *(self.shift or {}).values())):
            raise InputError("--favour and --shift must lie between -10 and 10.")


def _usable(
    data: Path, model: Classifier, protected: Sequence[int], league: bool
) -> tuple[list[Photo], Dataset]:
    """Less the held-out drives of the protected classes; of every class, if none is named.

    A `league` gets no tuning drives either. The model learns to resist on its training drives far
    better than on others, so a later search could not tell its best sticker on those.
    """
    dataset, spared = Dataset(data, "train"), (Split.HELD_OUT, Split.TUNING)[: 1 + league]
    photos = [
        photo.crop(model.preprocessing.margin) for photo in dataset.photos(model.classes)
        if photo.split not in spared or (protected and photo.label not in protected)
    ]  # fmt: skip
    if not photos:
        raise dataset.nothing_usable("images outside the held-out split")
    return photos, dataset


def _unskew(network: Trainable, league: League) -> None:
    """Logit adjustment (Menon et al., ICLR 2021). Without it, any doubtful sign is read as one of
    the few classes that the league keeps showing."""
    if (bias := network.final_bias()) is not None:
        bias -= league.skew.view_as(bias)


def _leaning(plan: Hardening, protected: Sequence[int], classes: Sequence[str]) -> torch.Tensor:
    """The logits that `favour` and `shift` add to each class."""
    if plan.favour and not protected:
        raise InputError("--favour needs --protect, to name the classes that it is for.")
    logits = torch.zeros(len(classes))
    logits[list(protected)] = plan.favour
    for name, shift in (plan.shift or {}).items():
        logits[require_class(name, classes, "--shift")] += shift
    return logits


def _lean(network: Trainable, logits: torch.Tensor) -> None:
    if not logits.any():
        return
    if (bias := network.final_bias()) is None:
        raise InputError("--favour and --shift need a model whose last layer has a bias.")
    bias += logits.to(bias).view_as(bias)


def _recipe(plan: Hardening, regimen: Regimen) -> dict[str, Any]:
    return asdict(plan) | {
        "method": plan.method if regimen.method else "none",
        "protect": list(plan.protect),
        "strength": regimen.strength,
        "favour": plan.favour if regimen.method else 0.0,
        "shift": plan.shift if regimen.method else None,
        "steps": regimen.steps,
        "passes": regimen.passes,
    }


def _training_record(
    model: Classifier, photos: list[Photo], dataset: Dataset, recipe: dict[str, Any]
) -> dict[str, Any]:
    drives, earlier = {p.drive: p.picture for p in photos}, model.origin.training_drives
    return {
        "data": f"{model.origin.name}, fine-tuned on {len(photos)} images of {dataset.path.name}",
        "credit": GTSRB_CREDIT if dataset.entries[0].gtsrb else None,
        "recipe": recipe,
        "drives": None if earlier is None or None in drives else {**earlier, **drives},
    }


def _measure(model: Classifier, test: Path, count: int, progress: Progress) -> list[dict[str, Any]]:
    """Accuracy on the whole test set, then on its first images under each kind of change."""
    dataset, rows, right, groups = Dataset(test), [], [], []
    for batch, images, labels in model.batches(dataset.photos(model.classes)):
        right += (model.score(images).argmax(1) == labels).tolist()
        groups += [photo.drive for photo in batch]

    def add(change: str, flags: Any) -> None:
        rate = rate_of(flags, groups[: len(flags)], Grade.DIGITAL)
        rows.append({"change": change} | asdict(rate))

    add("none", right)
    first = list(islice(dataset.photos(model.classes), count))
    images = torch.stack([model.prepare(photo) for photo in first]).to(model.device)
    labels, draws = torch.tensor([photo.label for photo in first]), Draws.seeded(0, model.device)
    samples = Samples.scored(model, images.cpu(), labels)
    for norm, budgets in _BUDGETS.items():
        found = evaluate(
            model, samples, budgets, draws, norm=NORMS[norm], check_health=False, progress=progress
        )
        for budget, broken in zip(budgets, found.ledger.broken(), strict=True):
            size = f"{budget * 255:.0f}/255" if norm == "linf" else budget
            add(f"{norm} {size}", (found.ledger.eligible & ~broken).numpy())
    gradients, truth = Gradients(model.differentiable), labels.to(model.device)
    each = torch.ones_like(images[:, :1, :1, :1])
    changed = {
        "quick 5% sticker": sparring.sticker(gradients, images, truth, 0.05 * each, draws),
        "noise of 0.12": sparring.noise(gradients, images, truth, 0.12 * each, draws),
    } | {name.replace("_", " "): corrupt(images, 3, draws) for name, corrupt in CORRUPTIONS.items()}
    for name, shown in changed.items():
        add(name, (model.score(on_grid(shown)).argmax(1) == truth).cpu().numpy())
    return rows


def harden_model(
    model: str | Path,
    data: Path,
    out: Path,
    plan: Hardening,
    test: Path | None,
    samples: int,
    device: torch.device,
    progress: Progress = silent,
) -> pd.DataFrame:
    """Write `model.yaml` and `control.yaml` into `out`. Returns accuracies, given a `test` set."""
    source = CardFile.read(model)
    original = source.load().to(device)
    if source.card.scorer or source.card.smoothing_sigma:
        raise InputError(f"{model}: harden the float model alone, without a scorer or smoothing.")
    if test and next(Dataset(test).photos(original.classes), None) is None:
        raise InputError(f"{test}: no usable images.")
    protected = [require_class(name, original.classes, "--protect") for name in plan.protect]
    stickers = plan.method == "sticker"
    photos, dataset = _usable(data, original, protected, stickers and bool(protected))
    fresh_copy = partial(
        trainable, original, source.file, source.factory, source.card.output, source.card.allow_code
    )
    leaning = _leaning(plan, protected, original.classes)
    _lean(fresh_copy(), leaning)  # refusals come before the folder is made
    method, steps = METHODS[plan.method], math.ceil(plan.epochs * len(photos) / plan.batch)
    strength, material = (
        plan.strength or method.strength,
        Material.of(photos, original.preprocessing),
    )
    league = None
    draws = Draws.seeded(plan.seed, device)
    if stickers and (wearers := Wearers.of(photos, protected, strength, original, draws)):
        material = material.diversified(original.classes, plan.seed).to(device)
        league = League(wearers, material, plan.batch)
    regimen = Regimen(
        method, strength, steps, plan.learning_rate, plan.seed, tuple(protected),
        round(LEAGUE_SHARE * steps) if league else 0, plan.batch,
    )  # fmt: skip
    job = {"model": original.identity, "data": photos_digest(photos)} | asdict(plan)
    with job_folder(out, "harden", job):
        for name, own, against in (
            ("model", regimen, league),
            ("control", regimen.control(), None),
        ):
            if (out / f"{name}.yaml").exists():
                continue
            network, checkpoint = fresh_copy(), out / f".{name}.checkpoint"
            report = partial(progress, f"training the {name}")
            fine_tune(network, material, own, checkpoint, report, against)
            if against:
                _unskew(network, against)
            if own.method:
                _lean(network, leaning)
            write_atomically(file := out / f"{name}{network.suffix}", network.export())
            record = _training_record(original, photos, dataset, _recipe(plan, own))
            write_atomically(out / f"{name}.yaml", source.derived(file=file.name, training=record))
            checkpoint.unlink()
        if test is None:
            return pd.DataFrame()
        cards = {"original": model, "control": out / "control.yaml", "hardened": out / "model.yaml"}
        rows = [
            {"model": name} | row
            for name, card in cards.items()
            for row in _measure(load_card(card).to(device), test, samples, progress)
        ]
        write_json(out / RESULT, {"format_version": FORMAT_VERSION, "accuracy": rows})
    return pd.DataFrame(rows)
