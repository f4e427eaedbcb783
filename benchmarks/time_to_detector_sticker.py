"""CPU seconds until a sticker hides held-out stop signs: ours, beside ART's RobustDPatch.

ART is helped: its signs all stand at one place and size, its loss is ours, its colours are free,
and its step size and place are tuned first at no charge. Its patch is scored as it goes. Ours is
searched afresh with more and more steps. Each side's set-up, in which it picks and prepares its
photos, is timed apart from its search.
"""

import argparse
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import torch
from art.attacks.evasion import RobustDPatch
from art.estimators.object_detection import PyTorchObjectDetector
from common import print_table, timed
from detector_search import readings_with, study_of
from torch import Tensor, nn
from torchvision.ops import box_iou

from physattack.attacks.stickers.opening import OpeningSearch, attempt
from physattack.attacks.stickers.plans import SearchPlan
from physattack.attacks.stickers.search_photos import worth_attacking
from physattack.attacks.stickers.sticker import Provenance, Sticker
from physattack.data.assembling import whole_frame
from physattack.data.photos import Photo
from physattack.data.splits import Split
from physattack.machine import keep_freed_memory
from physattack.models.detection.pipeline import log_odds_of
from physattack.models.readers.detector import Detector
from physattack.progress import silent
from physattack.protocol.study.study import Study
from physattack.stages.sticker.search.inputs import patch_inputs
from physattack.stages.sticker.search.setup import search_for

WORKS = 0.8
SIGN_PX, CORNER_PX = 32, 160


class AsTorchvision(nn.Module):
    """In training mode it gives a loss, which ART climbs."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.network = detector.copy
        self.box = torch.tensor([[CORNER_PX] * 2 + [CORNER_PX + SIGN_PX] * 2]).float()

    def forward(self, frames: Tensor, targets: object = None) -> object:
        if not self.training:
            return [
                {"boxes": self.box, "labels": torch.tensor([1]), "scores": torch.ones(1)}
            ] * len(frames)
        losses = []
        for boxes, scores in map(self.network, frames):
            near = box_iou(self.box, boxes.detach())[0] >= 0.3
            odds = log_odds_of(scores[near]).flatten()
            losses.append(-odds.logsumexp(0) if near.any() else 0 * scores.sum())
        return {"loss_classifier": torch.stack(losses).sum()}


def staged_frames(study: Study) -> np.ndarray:
    """Return the search frames, zoomed and shifted so that every sign is in the same place."""
    frames = []
    for photo in worth_attacking(study.model, study.search_photos.search):
        pixels, (x1, y1, x2, y2) = whole_frame(photo)
        across, down = SIGN_PX / (x2 - x1), SIGN_PX / (y2 - y1)
        move = np.array([[across, 0, CORNER_PX - across * x1], [0, down, CORNER_PX - down * y1]])
        size = study.model.settings.network.size[::-1]
        frames.append(cv2.warpAffine(pixels, move, size, borderValue=(114,) * 3))
    return np.stack(frames).transpose(0, 3, 1, 2).astype(np.float32) / 255


def art_stickers(
    study: Study, frames: np.ndarray, rate: float, down: float, spells_s: Sequence[float]
) -> Iterator[Sticker]:
    """Yield ART's sticker after each further spell of CPU time."""
    face = study.sign.face
    fill = face.area_mm2 / face.width_mm / face.height_mm
    side = round(SIGN_PX * math.sqrt(study.protocol.patch.max_area * fill))
    top, left = round(down * SIGN_PX - side / 2), (SIGN_PX - side) // 2
    estimator = PyTorchObjectDetector(
        AsTorchvision(study.model), frames.shape[1:], clip_values=(0, 1), channels_first=True,
        attack_losses=("loss_classifier",), device_type="cpu",
    )  # fmt: skip
    np.random.seed(0)
    attack = RobustDPatch(
        estimator, (3, side, side), (CORNER_PX + top, CORNER_PX + left),
        brightness_range=(0.8, 1.2), learning_rate=rate, max_iter=1, batch_size=4, verbose=False,
    )  # fmt: skip
    random = np.random.default_rng(0)
    for seconds in spells_s:
        ends = time.process_time() + seconds
        while time.process_time() < ends:
            patch = attack.generate(frames[random.integers(len(frames), size=4)])
        cells, square = np.zeros((SIGN_PX, SIGN_PX, 4), np.uint8), [*patch, np.ones((side, side))]
        cells[top : top + side, left : left + side] = np.dstack(square) * 255
        yield Sticker(face, cells, paper_brightness=max(study.ranges.papers))


def our_search(study: Study) -> tuple[OpeningSearch, SearchPlan]:
    """Set up the opening that a default search starts with."""
    inputs = patch_inputs(study)
    search, _ = search_for(replace(inputs, plan=inputs.opening), may_pass=False)
    return OpeningSearch.like(search), inputs.opening


def our_sticker(search: OpeningSearch, plan: SearchPlan, steps: int) -> Sticker:
    """Run one attempt of the opening in so many steps, and score it on the tuning views."""
    plan = replace(plan, rounds=(attempt(steps),))
    return search.played(plan, silent).best(plan, Provenance()).sticker


def hidden(study: Study, photos: Sequence[Photo], sticker: Sticker) -> float:
    return float(readings_with(study, sticker, photos)["hit"].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a detector's card")
    parser.add_argument("frames", type=Path, help="the GTSDB frames")
    parser.add_argument("--tracks", default="", help="GTSRB's, to be set into the frames")
    parser.add_argument("--steps", type=int, nargs="+", default=[12, 25, 50, 100, 200, 400])
    parser.add_argument("--spell", type=float, default=30, help="ART's seconds between scorings")
    parser.add_argument("--tuning", type=float, default=10, help="seconds for each ART setting")
    parser.add_argument("--spells", type=int, default=10)
    options = parser.parse_args()
    keep_freed_memory()  # as the command does; it serves ART too
    settings = {"data.frames": options.frames, "data.tracks": options.tracks}
    study = study_of(settings | {"model": options.model})
    tuning, held_out = (
        partial(hidden, study, worth_attacking(study.model, study.drives.of(split)))
        for split in (Split.TUNING, Split.HELD_OUT)
    )
    frames, their_set_up = timed(partial(staged_frames, study), time.process_time)
    art = partial(art_stickers, study, frames)
    setting = max(
        product((0.03, 0.1), (0.5, 0.3)), key=lambda pair: tuning(*art(*pair, [options.tuning]))
    )
    rates = [held_out(sticker) for sticker in art(*setting, [options.spell] * options.spells)]
    print(f"ART, every {options.spell:g} s:", ", ".join(f"{rate:.0%}" for rate in rates))
    target = min(WORKS, max(rates))
    their_seconds = options.spell * next(n for n, rate in enumerate(rates, 1) if rate >= target)
    rows = [["ART", f"{their_set_up:.1f}", f"{their_seconds:.1f}", f"{max(rates):.0%}"]]
    ours, set_up = timed(partial(our_search, study), time.process_time)
    for steps in options.steps:
        sticker, seconds = timed(partial(our_sticker, *ours, steps), time.process_time)
        rate = held_out(sticker)
        rows.append([f"ours, {steps} steps", f"{set_up:.1f}", f"{seconds:.1f}", f"{rate:.0%}"])
        if rate >= WORKS:
            break
    print_table([["search", "CPU seconds to set up", "to search", "held-out signs hidden"], *rows])


if __name__ == "__main__":
    main()
