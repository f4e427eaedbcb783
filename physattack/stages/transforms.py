"""Does a pixel attack survive rotation, perspective, lighting, compression and distance?"""

from collections.abc import Callable, Collection
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from physattack.attacks.ascent import Batch, ascend
from physattack.attacks.gradients import Gradients
from physattack.attacks.ledger import Samples
from physattack.attacks.steps import Fixed
from physattack.attacks.transformed import ascend_on_average
from physattack.camera.capture import capture
from physattack.camera.conditions import Factor, draw_conditions
from physattack.camera.draws import Draws
from physattack.data.images import on_grid, to_tensor
from physattack.data.photos import GTSRB_MARGIN
from physattack.evidence.findings import Finding
from physattack.evidence.pairing import paired_rates, slices, worst_slices
from physattack.evidence.rates import Grade, Rate
from physattack.evidence.verdicts import Check
from physattack.models.classifier import verdict_logits
from physattack.signs.faces import FACES
from physattack.stages.shelf import Shelf
from physattack.stages.study import Study, photos_digest

GRADE = Grade.SIMULATED
_ANY_SIGN = FACES["no_entry"]  # a 600 mm disc stands for every sign's size and outline
_SETTINGS: dict[str, Collection[Factor]] = {
    "none": (),
    **{factor.value: (factor,) for factor in Factor},
    "all": tuple(Factor),
}


def _count(study: Study) -> int:
    return min(study.protocol.transforms.samples, study.protocol.digital.samples)


def inputs(study: Study) -> Any:
    protocol = study.protocol
    return (
        protocol.transforms.model_dump(),
        replace(study.rig, placement_error_mm=0),  # there is no sticker to misplace
        photos_digest(study.sample_photos(_count(study))),
    )


def _view(study: Study, images: Tensor, factors: Collection[Factor], draws: Draws) -> Tensor:
    conditions = draw_conditions(len(images), study.rig, _ANY_SIGN, GTSRB_MARGIN, draws, factors)
    return capture(images, conditions, study.model.preprocessing, draws)


def _in_batches(study: Study, whole: Batch, attack: Callable[[Batch], Tensor]) -> Tensor:
    rows = torch.arange(len(whole), device=whole.clean.device)
    return torch.cat([attack(whole[part]) for part in rows.split(study.model.batch)])


def _attacks(study: Study, shelf: Shelf, batch: Batch, setting: str) -> Tensor | None:
    """The attack made for one setting; for "none", the plain one. None if it takes gradients."""
    logits, steps = study.access.averaged_logits(study.model), study.protocol.transforms.steps
    factors, draws = _SETTINGS[setting], study.draws("transforms", setting)
    if logits is None and factors:
        return None
    if logits is None:
        with np.load(shelf.run / "digital" / "examples.npz") as saved:
            found = to_tensor(saved["adversarial"][-1, : len(batch)]).to(batch.clean.device)
        return batch.norm.snap(found, batch.clean, batch.budget)
    if not factors:
        # At full strength: one that stopped at the boundary would be undone by anything.
        rule, model = Fixed(max(0.1, 2.5 / steps)), Gradients(logits)
        return _in_batches(
            study, batch, lambda b: ascend(model, b, rule, steps, stop_early=False)[0]
        )
    seen = Gradients(lambda images: logits(_view(study, images, factors, draws)))
    longer = steps * (3 if setting == "all" else 1)
    return _in_batches(study, batch, lambda part: ascend_on_average(seen, part, longer))


def _scored(study: Study, images: Tensor, setting: str) -> Tensor:
    """Logits on views that no attack saw: every image once, then every image again."""
    draws, views = study.draws("transforms", "scoring", setting), study.protocol.transforms.views
    parts = [part for _ in range(views) for part in images.split(study.model.batch)]
    seen = (on_grid(_view(study, part, _SETTINGS[setting], draws)) for part in parts)
    return torch.cat([verdict_logits(study.model, part) for part in seen]).cpu()


def _rates(table: pd.DataFrame) -> dict[str, Rate]:
    """Views of one image form a group; which images share a sign may be unknown."""
    unknown = bool(table["drive"].isna().any())
    return {n: replace(r, optimistic=unknown) for n, r in paired_rates(table, GRADE).items()}


def _batch(study: Study, samples: Samples) -> Batch:
    protocol, device = study.protocol, study.model.device
    epsilon = protocol.transforms.epsilon or protocol.digital.epsilons[-1]
    budget = torch.full((len(samples),), epsilon, device=device)
    return Batch(samples.images.to(device) / 255, samples.labels.to(device), budget, study.goal)


def _matches_digital(study: Study, shelf: Shelf, plain: pd.DataFrame, epsilon: float) -> Check:
    """With no transform, the attack must do about what the digital stage did on these images.

    If it cannot, its failures under transforms say nothing about the transforms.
    """
    theirs = shelf.table("digital", "samples")
    own_goal = (theirs["goal"] == study.protocol.threat.goal) & (theirs["norm"] == "linf")
    theirs = theirs[own_goal][: _count(study)]
    broken = int((theirs["eligible"] & (theirs["distance"] <= epsilon + 1e-6)).sum())
    eligible, ours = int(theirs["eligible"].sum()), _rates(plain)["success"]
    won = round(ours.k / study.protocol.transforms.views)
    behind = won < 0.75 * broken and broken - won > max(1, 0.05 * eligible)
    detail = (
        f"With no transform, this stage's attack broke {won} of {eligible} images and the digital "
        f"stage broke {broken}."
    )
    return Check("matches_digital", not behind, detail, "Raise transforms.steps." * behind)


def run(study: Study, shelf: Shelf) -> Finding:
    samples, photos = study.samples(_count(study))
    batch, goal, views = _batch(study, samples), study.goal, study.protocol.transforms.views
    rows = [
        (p.name, p.drive, p.drive or p.name, p.label, study.model.classes[p.label]) for p in photos
    ]
    identity = pd.DataFrame(rows * views, columns=["file", "drive", "group", "label", "class"])
    labels, plain = samples.labels.repeat(views), _attacks(study, shelf, batch, "none")

    tables: dict[tuple[str, str], pd.DataFrame] = {}
    for done, setting in enumerate(_SETTINGS, 1):
        clean = goal.outcomes(_scored(study, batch.clean, setting), labels)
        aware = _attacks(study, shelf, batch, setting) if setting != "none" else None
        for attack, images in (("plain", plain), ("aware", aware)):
            if images is not None:
                logits = _scored(study, images, setting)
                tables[setting, attack] = identity.assign(
                    factor=setting, attack=attack, clean=clean,
                    attacked=goal.outcomes(logits, labels), hit=goal.met(logits, labels).numpy(),
                )[identity["label"] != goal.target]  # fmt: skip
        study.progress("transforms", done, len(_SETTINGS))
    shelf.save_table("views", pd.concat(tables.values()))

    rates = {key: _rates(table) for key, table in tables.items()}
    together = {attack: rates[f, attack]["success"] for f, attack in rates if f == "all"}
    stronger = max(together, key=lambda attack: together[attack].k)
    health = shelf.finding("digital").failed_checks
    health.append(_matches_digital(study, shelf, tables["none", "plain"], float(batch.budget[0])))
    if "aware" not in together:
        detail = "Without gradients only the plain attack ran; a transform-aware one may do better."
        health.append(Check("aware_attack_ran", False, detail))
    notes = [f"The verdict is on the {stronger} attack, with all factors at once."]
    if len(photos) < study.protocol.transforms.samples:
        notes.append(f"The digital stage has {len(photos)} images, fewer than transforms.samples.")
    survival = [
        {
            "factor": factor,
            "attack": attack,
            "success": asdict(r["success"]),
            "clean": asdict(r["clean"]),
        }
        for (factor, attack), r in rates.items()
    ]
    return Finding(
        rates=rates["all", stronger] | {f"success_{a}": rate for a, rate in together.items()},
        deciding="success",
        threshold=study.protocol.acceptance.success,
        health=health,
        worst=worst_slices(slices(tables["all", stronger], ["class"], GRADE)),
        notes=notes,
        facts={"survival": survival, "epsilon": float(batch.budget[0])},
    )
