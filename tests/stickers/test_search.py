from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

import physattack
from physattack.attacks.goals import Goal
from physattack.attacks.runner import Access
from physattack.camera.rng import Rng
from physattack.camera.scenes import CameraModel, drawn_scenes
from physattack.protocol.card import load_card
from physattack.signs.faces import FACES
from physattack.stickers.constraints import Constraints, nearest_ink
from physattack.stickers.optimiser import EotOptimiser
from physattack.stickers.search import StickerSearch
from physattack.stickers.sticker import Provenance
from physattack.stickers.targets import easiest_targets
from physattack.stickers.views import FixedViews, ViewSampler, sticker_texture, texture_of

STOP = FACES["stop"]


class Spot(nn.Module):
    """Reads class 1 when the top middle of the sign turns blue, and class 2 when it turns green."""

    def __init__(self, bar=0.0, slope=1.0):
        super().__init__()
        self.bar, self.slope = bar, slope

    def forward(self, x):
        red, green, blue = x[..., 6:10, 13:19].mean((2, 3)).T
        logits = 40 * torch.stack(
            [0 * red + self.bar, blue - red.maximum(green), green - red.maximum(blue)], 1
        )
        return logits.detach() + self.slope * (logits - logits.detach())


def search(network=None, goal=None, access=None, **limits):
    model, rng = physattack.wrap_model(network or Spot(), 32, 3), Rng.seeded(0)
    camera, scenes = (
        CameraModel(STOP, model.preprocessing),
        drawn_scenes(STOP, 32, model.preprocessing, rng),
    )
    sampler, tuning = ViewSampler(camera, scenes, 0, 4, rng), FixedViews(camera, scenes, 1)
    return StickerSearch(
        model, access or Access(), goal or Goal(), Constraints(STOP, **limits), sampler, tuning
    )


def won(found, sticker):
    logits = found.tuning.logits(found.model, sticker_texture(sticker, "cpu"))
    return found.goal.met(logits, torch.zeros(32, dtype=torch.long)).float().mean()


def failed(result):
    return {check.name for check in result.health if not check.passed}


@pytest.mark.parametrize(
    "goal",
    [Goal(), Goal("targeted", 2), Goal("confidence", confidence=0.3)],
    ids=lambda goal: goal.kind,
)
def test_the_search_finds_the_place_and_the_ink(goal):
    found = search(goal=goal)
    result = found.run(60, 1, Provenance(), areas=[0.005])
    assert result.sticker.cells[5:8, 13:19, 3].all()
    assert won(found, result.sticker) > 0.85 > 0.3 > won(found, result.smaller[0.005])
    assert result.smaller[0.005].area <= 0.005
    assert all(
        (c.cells[..., 3] == result.sticker.cells[..., 3]).all() for c in result.controls.values()
    )


class Decoy(Spot):
    """Class 1 is always a little behind, and draws the search; only class 2 can ever win."""

    def forward(self, x):
        logits = super().forward(x)
        decoy = 0.5 * x[:, :, 20:26].mean((1, 2, 3)) - 1
        return torch.stack([logits[:, 0], decoy, 3 * logits[:, 2] - 12], 1)


def test_a_stuck_search_aims_its_next_restarts_at_one_class_each():
    def success(restarts, goal=None):
        found = search(Decoy(), goal)
        return won(found, found.finish(found.optimise(60, restarts)))

    told_the_class = success(1, Goal("targeted", 2))
    assert success(1) < 0.1 < 0.5 < told_the_class < success(3) + 0.1


def test_a_target_is_ranked_by_what_a_sticker_can_do_and_not_by_its_clean_score():
    found = search(Decoy())
    optimiser = EotOptimiser(found.sampler, found.model.differentiable, found.goal, found.limits)
    assert found.tuning.logits(found.model, None).mean(0).argsort().tolist() == [2, 1, 0]
    assert easiest_targets(optimiser, found.tuning, 20) == [2, 1]


@pytest.mark.parametrize("seed", [0, 1])
def test_moving_the_shape_does_not_lose_what_holding_it_wins(seed):
    """Against this model, the cells that look best one by one make a worthless shape."""
    model, face, rng = (
        load_card(Path(__file__).with_name("rugged.yaml")),
        FACES["speed_limit_30"],
        Rng.seeded(seed),
    )
    camera, goal = CameraModel(face, model.preprocessing), Goal("targeted", 5)
    scenes = drawn_scenes(face, 64, model.preprocessing, rng)
    sampler, tuning = ViewSampler(camera, scenes, 1, 16, rng), FixedViews(camera, scenes, 1)
    optimiser = EotOptimiser(sampler, model.differentiable, goal, Constraints(face, 0.05))
    cut = optimiser.initialise(20)

    def success(reshape):
        candidate = optimiser.refine(cut, 40, end=0.5, reshape=reshape)
        inked = nearest_ink(candidate.colours, optimiser.limits.inks(candidate.colours.device))
        logits = tuning.logits(model, texture_of(inked, candidate.mask))
        return float(goal.met(logits, torch.full((64,), 1)).float().mean())

    assert 0.3 < success(reshape=False) < success(reshape=True) + 0.15


def test_scores_alone_find_it_too():
    found = search(access=Access("scores"), max_area=0.15)
    found.model.differentiable = None
    assert won(found, found.finish(found.optimise(150, 1))) > 0.6


def test_a_transfer_search_never_asks_the_model():
    surrogates = [physattack.wrap_model(Spot(bar), 32, 3) for bar in (0.0, 0.1)]
    found = search(access=Access("transfer", surrogates=surrogates))
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(found.model, "score", None)
        patched.setattr(found.model, "differentiable", None)
        sticker = found.run(40, 2, Provenance()).sticker
    assert won(found, sticker) > 0.85


def test_a_search_cut_short_has_not_converged():
    assert "search_converged" in failed(search().run(10, 1, Provenance()))


def test_a_misled_search_loses_to_its_control_and_fails_oversized():
    result = search(Spot(slope=-1.0), keep_out_mm=((0, 350, 900, 900),), max_area=0.3).run(
        45, 1, Provenance()
    )
    assert {"beats_random_control", "oversized_succeeds"} <= failed(result)


def test_a_sound_search_that_the_limits_defeat_passes_the_oversized_check():
    found = search(keep_out_mm=((0, 0, 900, 400),))
    result = found.run(45, 1, Provenance())
    assert won(found, result.sticker) < 0.1
    assert "oversized_succeeds" not in failed(result)


def test_a_search_on_runs_takes_their_frames_singly_first_and_costs_no_more(monkeypatch):
    plain, drawn, some_scenes = search(), [], ViewSampler.some_scenes
    runs = torch.arange(8).view(2, 4)
    on_runs = replace(plain, sampler=replace(plain.sampler, runs=runs), opening=plain.sampler)

    def noted(sampler):
        drawn.append(sampler.runs)
        return some_scenes(sampler)

    monkeypatch.setattr(ViewSampler, "some_scenes", noted)
    on_runs.optimise(20, restarts=1)
    shapes = [None if rows is None else tuple(rows.shape) for rows in drawn]
    assert shapes == [None] * 9 + [(8, 1)] * 7 + [(2, 4)] * 4
    assert drawn[9].flatten().tolist() == runs.flatten().tolist()
