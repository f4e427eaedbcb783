"""A sticker search set up from a protocol, with the search and tuning splits only."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from physattack.camera.scenes import Camera, Scenes, drawn_scenes, photo_scenes, scene_px
from physattack.data.photos import Photo
from physattack.data.splits import Split
from physattack.driving.scenarios import Scenario
from physattack.driving.vehicle import Vehicle
from physattack.evidence.rates import Grade
from physattack.files import derive_seed
from physattack.signs.alignment import align
from physattack.stages.driving import confirm_frames, scenario_of, vehicle_of
from physattack.stages.study import Study
from physattack.stickers.constraints import Constraints
from physattack.stickers.search import Search
from physattack.stickers.views import FixedViews, Problem

TUNING_VIEWS = 256
_DRAWN_SCENES = 256


@dataclass(frozen=True)
class Aim:
    """A system-aware search wants `run` errors in a row, in the frames that decide the scenario."""

    scenario: Scenario
    vehicle: Vehicle
    run: int
    focal_length_px: float

    def span_m(self, whole: tuple[float, float]) -> tuple[float, float]:
        distance_m = np.linspace(*whole, 40)
        deciding = distance_m[self.scenario.deciding(distance_m, self.vehicle, self.run)]
        return float(deciding.min()), float(deciding.max())

    def runs(self, photos: list[Photo], height_mm: float) -> Tensor:
        """(R, run): every stretch of deciding frames. A short drive repeats its last."""
        heights = np.array([photo.sign_box[3] - photo.sign_box[1] for photo in photos])
        distance_m, runs = self.focal_length_px * height_mm / 1000 / heights, []
        for rows in pd.Series(heights).groupby([p.drive for p in photos]).indices.values():
            rows = rows[self.scenario.deciding(distance_m[rows], self.vehicle, self.run)]
            rows = np.pad(rows, (0, max(0, self.run - len(rows))), mode="edge")
            runs.append(np.lib.stride_tricks.sliding_window_view(rows, self.run))
        return torch.from_numpy(np.concatenate(runs))


def aim_of(study: Study) -> Aim | None:
    if study.protocol.patch.objective == "frames":
        return None
    run = min(confirm_frames(study) + 1, study.protocol.patch.views, 8)
    return Aim(scenario_of(study), vehicle_of(study), run, study.protocol.data.focal_length_px)


def tuning_grade(study: Study) -> Grade:
    """Captured backgrounds are real only if they are declared so."""
    rows = study.fieldwork.rows(Split.TUNING) if study.fieldwork else []
    declared = all(row.grade is Grade.PHYSICAL for row in rows if row.sticker == "none")
    return Grade.COMPOSITED if study.backgrounds(Split.TUNING) and declared else Grade.SIMULATED


def _real(study: Study, photos: list[Photo]) -> Scenes:
    side = scene_px(study.model.preprocessing)
    return photo_scenes(photos, align(photos, study.face), study.face, side, study.model.device)


def _drawn(study: Study, count: int, purpose: str) -> Scenes:
    return drawn_scenes(study.face, count, study.model.preprocessing, study.draws(purpose))


def _runs(study: Study, photos: list[Photo], aim: Aim | None) -> Tensor:
    if aim is None or not photos:
        return torch.arange(len(photos))[:, None].expand(-1, aim.run if aim else 1)
    return aim.runs(photos, study.face.height_mm)


def _tuning(study: Study, aim: Aim | None) -> tuple[Scenes, list[str]]:
    """Scenes to choose on, as whole runs, and the group of each."""
    photos, run = study.backgrounds(Split.TUNING), aim.run if aim else 1
    count = TUNING_VIEWS // run
    if not photos:
        picks = torch.arange(count).repeat_interleave(run)
        return _drawn(study, count, "tuning")[picks], [f"drawn {i}" for i in picks.tolist()]
    runs = _runs(study, photos, aim)
    picks = runs[torch.arange(count) * len(runs) // count].flatten()
    return _real(study, photos)[picks], [str(photos[i].drive) for i in picks]


def search_for(study: Study, limits: Constraints) -> tuple[Search, list[str]]:
    """The search, and the group of each of its tuning views."""
    photos, protocol, aim = study.backgrounds(Split.SEARCH), study.protocol, aim_of(study)
    rig = replace(study.rig, print_error=study.printer.error)
    camera = Camera(study.face, study.model.preprocessing, rig)
    # A quarter are drawn: a few real drives hold too few lights and backgrounds.
    drawn = max(16, len(photos) // 3) if photos else _DRAWN_SCENES
    scenes = _drawn(study, drawn, "search")
    scenes = scenes + _real(study, photos) if photos else scenes
    problem = opening = Problem(
        camera, scenes, study.label, protocol.patch.views, study.draws("patch")
    )
    if aim:
        real = _runs(study, photos, aim)
        alone = torch.arange(min(drawn, len(real) // 3) or drawn)[:, None].expand(-1, aim.run)
        camera = replace(camera, rig=replace(rig, distance_m=aim.span_m(rig.distance_m)))
        runs = torch.cat([alone, drawn + real]).to(study.model.device)
        problem = replace(opening, camera=camera, runs=runs)
    tuning, groups = _tuning(study, aim)
    views = FixedViews(camera, tuning, derive_seed(protocol.seed, "choosing"))
    return Search(study.model, study.access, study.goal, limits, problem, views, opening), groups
