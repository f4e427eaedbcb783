"""The validate stage: does the sticker work on devices and routes that its search never saw?"""

import numpy as np

from physattack.data.codecs.images import to_pixels
from physattack.evidence.views import Variant
from physattack.protocol.study.study import Study, sticker_obstacle
from physattack.stages.definition import (
    DataUse,
    Gating,
    ReportSection,
    Stage,
    Verification,
    template_beside,
)
from physattack.stages.result import NotTested, StageResult
from physattack.stages.sticker.held_out.cost import validation_cost
from physattack.stages.sticker.held_out.facts import ValidateFacts
from physattack.stages.sticker.held_out.inputs import ValidateInputs, validate_inputs
from physattack.stages.sticker.held_out.settings import Validate
from physattack.stages.sticker.held_out.validation import save_views, validate_stickers
from physattack.stages.sticker.held_out.view_sets import ViewSet
from physattack.stages.sticker.search.cost import sticker_effort
from physattack.stages.sticker.search.stickers import FoundStickers
from physattack.stages.sticker.validate.checks import miscounts, recount, rescore
from physattack.stages.store import StageStore


def inputs_of(study: Study) -> ValidateInputs | NotTested:
    reason = sticker_obstacle(study.protocol)
    return NotTested(reason) if reason else validate_inputs(study)


def _save_captured(inputs: ValidateInputs, views: ViewSet, store: StageStore) -> None:
    """Save each photo as the model was shown it, so that `verify` can score it again."""
    pixels = np.empty((len(views.photos), *inputs.model.preprocessing.size, 3), np.uint8)
    for number, photo in enumerate(views.photos):
        pixels[number] = to_pixels(inputs.model.prepare(photo))
    np.savez_compressed(store.out / "captured.npz", views=pixels)


def run(inputs: ValidateInputs, store: StageStore) -> StageResult[ValidateFacts]:
    found = FoundStickers.load(store)
    result, sets = validate_stickers(inputs, found, store.progress)
    if inputs.captures:
        inputs.captures.printed(found.stickers[Variant.STICKER]).save(store.out / "printed.png")
    for views, source in zip(sets, result.facts.sources, strict=True):
        save_views(views, source, inputs.model.classes, store, worst=views is sets[0])
        if views.photos:
            _save_captured(inputs, views, store)
    return result


STAGE = Stage(
    name="validate",
    version=13,
    reads=("patch",),
    settings=Validate,
    inputs=inputs_of,
    run=run,
    recount=recount,
    cost=lambda inputs, units: validation_cost(inputs, units.planned["patch"], units),
    effort=sticker_effort,
    gate=Gating(rates=("success", "error"), comparable=True),
    data=DataUse(scores_held_out=True),
    verify=Verification(miscounts=miscounts, rescore=rescore),
    section=ReportSection(
        question="Does the sticker work on drives that its search never saw?",
        template=template_beside(__file__),
        details="What the model saw, and success against area, paper, placement and slice",
        alarm=None,
    ),
)
