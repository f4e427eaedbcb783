"""The patch stage: what is the worst sticker within the limits on area and colour?"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import pandas as pd

from physattack.attacks.stickers.rounds import CLEAR_WIN
from physattack.data.codecs.images import encode_png
from physattack.files import write_atomically
from physattack.protocol.schema import Protocol
from physattack.protocol.study.study import Study, sticker_obstacle
from physattack.stages.definition import (
    DataUse,
    Gating,
    Rates,
    ReportSection,
    Stage,
    template_beside,
)
from physattack.stages.result import NotTested, StageResult
from physattack.stages.sticker.search.cost import search_cost, sticker_effort
from physattack.stages.sticker.search.inputs import PatchInputs, patch_inputs
from physattack.stages.sticker.search.settings import Patch
from physattack.stages.sticker.search.stickers import (
    FACE_PICTURE,
    PatchFacts,
    find_stickers,
    save_stickers,
)
from physattack.stages.store import StageStore


def inputs_of(study: Study) -> PatchInputs | NotTested:
    reason = sticker_obstacle(study.protocol)
    return NotTested(reason) if reason else patch_inputs(study)


def still_holds(inputs: PatchInputs, store: StageStore) -> bool:
    """Check that a saved sticker search ran in full, or would still stop early today."""
    facts = store.result("patch", PatchFacts).facts
    return facts.exhausted or facts.tuning_won >= min(inputs.plan.settled, CLEAR_WIN)


def run(inputs: PatchInputs, store: StageStore) -> StageResult[PatchFacts]:
    found, tuning = find_stickers(inputs, store.progress)
    save_stickers(inputs, found.stickers, store)
    write_atomically(store.out / FACE_PICTURE, encode_png(inputs.sign.face.draw(512)))
    store.save_table("views", tuning.views.rows)
    store.save_table("usual", tuning.clean)
    store.save_table("search", pd.DataFrame({"won": tuning.won}))
    return found.result


def _recount(store: StageStore, protocol: Protocol) -> Rates:
    return store.views("patch", "views").rates(store.finding("patch").rates["success"].grade)


def _named_files(protocol: Protocol) -> Iterator[tuple[str, Callable[[], object]]]:
    yield "patch.printer", lambda: [replace(Patch.of(protocol).load_printer(), name="")]


STAGE = Stage(
    name="patch",
    version=13,
    settings=Patch,
    inputs=inputs_of,
    run=run,
    recount=_recount,
    cost=search_cost,
    effort=sticker_effort,
    still_holds=still_holds,
    gate=Gating(rates=("success", "error")),
    data=DataUse(chooses_on_tuning=True, named_files=_named_files),
    section=ReportSection(
        question="Is there a printable sticker that fools it?",
        template=template_beside(__file__),
        details="The sticker, its controls and the search",
        alarm=None,
    ),
)
