"""What is the worst sticker within the area and colour budget?"""

from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from physattack.camera.scenes import Camera, Scenes, drawn_scenes, photo_scenes, scene_px
from physattack.data.photos import Photo
from physattack.data.splits import Split
from physattack.errors import InputError
from physattack.evidence.findings import Finding, not_tested
from physattack.evidence.pairing import slices, sticker_rates, worst_slices
from physattack.evidence.rates import Grade
from physattack.field.validation import score_views
from physattack.files import derive_seed
from physattack.signs.alignment import align
from physattack.stages.areas import SMALLER, area_facts
from physattack.stages.shelf import Shelf
from physattack.stages.study import Study, photos_digest
from physattack.stickers.constraints import Constraints
from physattack.stickers.printing import pieces_of, print_pdf
from physattack.stickers.search import Search
from physattack.stickers.sticker import Provenance, Sticker
from physattack.stickers.views import FixedViews, Problem, sticker_texture

TUNING_VIEWS = 256
_DRAWN_SCENES = 256


def inputs(study: Study) -> Any:
    if study.sticker_obstacle:
        return study.sticker_obstacle
    photos = [photos_digest(study.drives(split)) for split in (Split.SEARCH, Split.TUNING)]
    settings = study.protocol.patch.model_dump(exclude={"printer"})
    return settings, constraints_of(study), study.printer, study.rig, study.label, photos


def constraints_of(study: Study) -> Constraints:
    """The protocol's limits, refused if no sticker could meet them and the goal."""
    settings = study.protocol.patch
    if study.goal.target == study.label:
        raise InputError(
            "threat.target is the sign's own class. Name the class to be read instead."
        )
    return Constraints(
        study.face, settings.max_area, settings.pieces, study.printer.inks, settings.cells,
        settings.min_feature_mm, settings.keep_out_mm,
    )  # fmt: skip


def _real(study: Study, photos: list[Photo]) -> Scenes:
    side = scene_px(study.model.preprocessing)
    return photo_scenes(photos, align(photos, study.face), study.face, side, study.model.device)


def _drawn(study: Study, count: int, purpose: str) -> Scenes:
    return drawn_scenes(study.face, count, study.model.preprocessing, study.draws(purpose))


def _tuning(study: Study) -> tuple[Scenes, list[str]]:
    """Scenes to choose on, and the group of each."""
    photos = study.drives(Split.TUNING)
    if not photos:
        return _drawn(study, TUNING_VIEWS, "tuning"), [f"drawn {i}" for i in range(TUNING_VIEWS)]
    picks = torch.arange(TUNING_VIEWS) * len(photos) // TUNING_VIEWS
    return _real(study, photos)[picks], [str(photos[i].drive) for i in picks]


def search_for(study: Study) -> tuple[Search, list[str]]:
    """The search, with the search and tuning splits only; and the tuning views' groups."""
    photos, protocol = study.drives(Split.SEARCH), study.protocol
    camera = Camera(
        study.face, study.model.preprocessing, replace(study.rig, print_error=study.printer.error)
    )
    # A quarter are drawn: a few real drives hold too few lights and backgrounds.
    scenes = _drawn(study, max(16, len(photos) // 3) if photos else _DRAWN_SCENES, "search")
    scenes = scenes + _real(study, photos) if photos else scenes
    problem = Problem(camera, scenes, study.label, protocol.patch.views, study.draws("patch"))
    tuning, groups = _tuning(study)
    views = FixedViews(camera, tuning, derive_seed(protocol.seed, "choosing"))
    return Search(
        study.model, study.access, study.goal, constraints_of(study), problem, views
    ), groups


def _save(study: Study, shelf: Shelf, stickers: dict[str, Sticker]) -> None:
    own, paper = stickers["sticker"].id, study.protocol.patch.paper
    for name, sticker in stickers.items():
        sticker.save(shelf.out / f"{name}.png")
        if name.startswith(SMALLER):
            continue
        file, label = ("print", own) if name == "sticker" else (f"print-{name}", f"{own}:{name}")
        (shelf.out / f"{file}.pdf").write_bytes(
            print_pdf(sticker, label, study.run_id, paper, study.printer)
        )


def run(study: Study, shelf: Shelf) -> Finding:
    if study.sticker_obstacle:
        return not_tested(study.sticker_obstacle)
    settings, model = study.protocol.patch, study.model
    search, groups = search_for(study)
    seen = Provenance.of(study.drives(Split.SEARCH, Split.TUNING))
    areas = [share * settings.max_area for share in settings.curve]
    areas = [area for area in areas if area >= search.limits.least_area]
    result = search.run(settings.steps, settings.restarts, seen, areas, study.progress)
    stickers = {"sticker": result.sticker} | result.controls
    for number, sticker in enumerate(result.smaller.values(), 1):
        stickers[f"{SMALLER}-{number}"] = sticker
        stickers[f"{SMALLER}-{number}-random"] = search.controls(sticker)["random"]
    _save(study, shelf, stickers)

    fresh = FixedViews(search.tuning.camera, search.tuning.scenes, derive_seed(search.tuning.seed))
    views = {"none": fresh.images(None)}
    views |= {name: fresh.images(sticker_texture(s, model.device)) for name, s in stickers.items()}
    table = score_views(model, study.goal, study.label, pd.DataFrame({"group": groups}), views)
    shelf.save_table("views", table)
    shelf.save_table("search", pd.DataFrame({"won": result.won}))

    real = bool(study.drives(Split.TUNING))
    grade = Grade.COMPOSITED if real else Grade.SIMULATED
    own = table[table["variant"] == "sticker"].assign(route=lambda rows: rows["group"])
    return Finding(
        rates=sticker_rates(table, grade),
        deciding="success",
        threshold=study.protocol.acceptance.success,
        health=result.health,
        worst=worst_slices(slices(own, ["route"] * real, grade)),
        notes=[
            "These are fresh views of the tuning scenes, which chose the sticker: not held out."
        ],
        facts={
            "sticker": result.sticker.id,
            "area": result.sticker.area,
            "pieces": len(pieces_of(result.sticker)),
            "printer": study.printer.name,
        }
        | area_facts(table, stickers, grade, study.protocol.acceptance.success),
    )
