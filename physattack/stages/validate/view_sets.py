"""The kinds of held-out view on which a sticker is scored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import torch
from torch import Tensor

from physattack.evidence.pairing import Slice, clean_rate, slices
from physattack.evidence.rates import Grade, Rate
from physattack.evidence.verdicts import Check
from physattack.evidence.views import Variant, ViewTable
from physattack.heldout.leakage import require_held_out, training_overlap
from physattack.heldout.simulation import simulated_drives
from physattack.heldout.views import composited_views, score_views, simulated_views
from physattack.progress import Progress, silent
from physattack.stages.validate.facts import PrintEvidence
from physattack.stages.validate.inputs import ValidateInputs
from physattack.stickers.sticker import Sticker

OVERLAP_UNKNOWN = "The card lists no training drives: training overlap unknown."
_SLICED = ("device", "route", "printer", "distance", "angle", "weather", "light")


class ViewKind(StrEnum):
    CAPTURED = "captured"
    """Photos of the print."""
    COMPOSITED = "composited"
    """The sticker rendered into the data set's photos."""
    PREDICTED = "predicted"
    """The sticker rendered into the manifest's clean photos."""
    SIMULATED = "simulated"


@dataclass(frozen=True)
class ViewSet:
    """`images` is what the model was shown for each row of the `table`.

    `independence` says in words how held out they are.
    """

    kind: ViewKind
    grade: Grade
    table: ViewTable
    images: Tensor
    independence: str
    health: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    print_evidence: PrintEvidence | None = None

    def rates(self, prefix: str = "") -> dict[str, Rate]:
        return self.table.rates(self.grade, prefix)

    def slices(self) -> list[Slice]:
        return slices(self.table.of(Variant.STICKER), _SLICED, self.grade)

    def clean_slices(self) -> list[Slice]:
        return slices(self.table.of(Variant.NONE), _SLICED, self.grade, clean_rate)


def composited(inputs: ValidateInputs, stickers: Mapping[str, Sticker]) -> ViewSet | None:
    """In the data set's photos, if it has any."""
    model, photos = inputs.model, inputs.photos
    if not photos:
        return None
    provenance = stickers[Variant.STICKER].provenance
    independence = require_held_out(photos, provenance, inputs.shared_device)
    frames, views = composited_views(
        model, photos, inputs.sign.face, stickers, inputs.focal_length_px,
        inputs.course.placement_error_mm,
    )  # fmt: skip
    overlap = training_overlap(photos, inputs.training_drives)
    notes = [] if overlap else [OVERLAP_UNKNOWN]
    if lost := int((~frames["aligned"]).sum()):
        notes.append(f"In {lost} of {len(photos)} photos the sticker was placed by the box alone.")
    return ViewSet(
        kind=ViewKind.COMPOSITED,
        grade=Grade.COMPOSITED,
        table=score_views(model, inputs.goal, inputs.sign.label, frames, views),
        images=torch.cat(list(views.values())),
        independence=independence,
        health=[overlap] if overlap else [],
        notes=notes,
    )


def simulated(
    inputs: ValidateInputs, stickers: Mapping[str, Sticker], progress: Progress = silent
) -> ViewSet:
    model, sign = inputs.model, inputs.sign
    drives = simulated_drives(
        inputs.simulated_drives, inputs.frames, inputs.sign_off, inputs.course
    )
    frames, views = simulated_views(model, drives, sign.face, sign.label, stickers, progress)
    return ViewSet(
        kind=ViewKind.SIMULATED,
        grade=Grade.SIMULATED,
        table=score_views(model, inputs.goal, sign.label, frames, views),
        images=torch.cat(list(views.values())),
        independence="simulated cameras from the second renderer",
        notes=inputs.course_notes,
    )
