"""A detector, alone or before a classifier, as a sign reader.

It answers as a classifier does, with one logit more, for "missed". The largest logit is what the
deployed pipeline reads in the whole frame, after its threshold and NMS.
"""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from physattack.data.assembling import from_farther, in_a_frame, scattered, whole_frame
from physattack.data.codecs.images import Pixels, to_tensor
from physattack.data.files.tables import Box
from physattack.data.photos import GTSRB_MARGIN, Photo
from physattack.data.traces import Trace
from physattack.errors import InputError
from physattack.models.arithmetic import flushed_denormals, full_precision
from physattack.models.detection.box_ops import box_iou
from physattack.models.detection.outputs import Candidates
from physattack.models.detection.pipeline import (
    CandidateNetwork,
    DetectionSettings,
    log_odds_of,
    matched_scores,
    suppressed,
)
from physattack.models.detection.tiling import ChangedInput, tiled_log_odds
from physattack.models.interception import StraightThrough
from physattack.preprocessing.resizing import resize
from physattack.preprocessing.steps import Preprocessing
from physattack.readers.reader import Origin, Reader, Traits
from physattack.readers.views import Framing, Place, Views
from physattack.signs.catalogue import Catalogue, SignClass
from physattack.signs.class_names import MISSED_CLASS
from physattack.signs.face import Face

VIEW = Preprocessing((96, 96), margin=GTSRB_MARGIN)
"""The crops that stages work on. A small detector sees a sign with fewer pixels than these."""
_UNTRACED = Trace("", "")
_DRAWN_SIZES_PX = (72, 84, 96, 112, 128, 150)
_CACHED_INPUT_BYTES = 400 * 2**20
_MOST_LOST, _TILE_TOLERANCE = 3.0, 1.25
"""Log-odds: the largest correction of a tile, and the mean gap to its frame that may remain."""
_MOST_SCATTERED, _COPIES = 400, 3
_TRAITS: dict[str, Any] = {
    "needs_frames": True,
    "static_shapes": False,  # a mosaic's layout follows the sizes of its signs
    "most_views": 128,
    "gradient_points": 8,
    "varied_signs": 10,
}
_NOTES = (
    "The model is a detector. Every rate is from whole frames, after its threshold and NMS, and "
    "clean is its recall. Where a classifier follows, a missed sign is the detector's failure, and "
    "a wrong or rejected one the classifier's.",
    "Not tested: detections of a sign where there is none.",
)


def _sign_pixels(photo: Photo) -> tuple[slice, slice]:
    (x1, y1, x2, y2), (height, width) = photo.sign_box, photo.pixels.shape[:2]
    rows = slice(max(0, math.floor(y1)), min(height, math.ceil(y2)))
    return rows, slice(max(0, math.floor(x1)), min(width, math.ceil(x2)))


def _change(view: Tensor, place: Place) -> Tensor:
    """What `view` adds to the frame's pixels inside the sign's box. No other pixel changes."""
    (rows, columns), (height, width) = _sign_pixels(place.photo), place.photo.pixels.shape[:2]
    difference = (view - place.view.to(view.device))[None]
    return resize(difference, (height, width))[0, :, rows, columns]


def _with_view(view: Tensor, place: Place) -> Photo:
    if place.uncropped and torch.equal(view.cpu(), place.view):
        return place.uncropped
    pixels, box = place.photo.pixels.copy(), _sign_pixels(place.photo)
    change = _change(view, place).permute(1, 2, 0).cpu().numpy()
    pixels[box] = (pixels[box] + 255 * change).round().clip(0, 255)
    return replace(place.photo, pixels=pixels)


def photo_at(frame: Pixels, box: Box) -> Photo:
    """The sign in a detection's box, which may reach outside the frame."""
    (x1, y1, x2, y2), (height, width) = box, frame.shape[:2]
    inside = (min(max(x1, 0), width - 2), min(max(y1, 0), height - 2), x2, y2)
    # The trace is left blank, or cropping would fingerprint the whole frame.
    return Photo("", frame, 0, inside, cut_from=_UNTRACED)


@dataclass(frozen=True)
class Scan:
    """A whole frame, the true box of its sign, and the detector's candidates in it."""

    frame: Pixels
    box: Box
    candidates: Candidates


class Detector(Reader):
    """With a `classifier`, that names each detection of one of the detector's `sign_labels`."""

    def __init__(
        self,
        original: CandidateNetwork,
        gradients: CandidateNetwork | None,
        catalogue: Catalogue,
        settings: DetectionSettings,
        traits: Traits,
        origin: Origin,
        classifier: Reader | None = None,
        sign_labels: Sequence[int] = (),
    ) -> None:
        read = classifier.catalogue if classifier else catalogue
        read = replace(read, signs=(*read.signs, SignClass(MISSED_CLASS, known=True)))
        traits = replace(traits, notes=(*traits.notes, *_NOTES), **_TRAITS)
        super().__init__(read, VIEW, traits, origin, gradients is not None)
        self.original, self.copy, self.settings = original, gradients, settings
        self.classifier, self.sign_labels = classifier, list(sign_labels)
        self.tiles = settings.tiles
        cached = max(16, _CACHED_INPUT_BYTES // (3 * math.prod(settings.network.size)))
        self._losses: WeakKeyDictionary[Place, float] = WeakKeyDictionary()
        self._fitted = lru_cache(cached)(self._fit)

    @property
    def batch(self) -> int:
        """The views of one mosaic."""
        return max(1, self.tiles**2 >> self._halvings)

    @property
    def described(self) -> dict[str, object]:
        own = self.settings.described
        network = {key: value for key, value in own.pop("network").items() if key != "margin"}
        return network | own | {"classifier": self.classifier and self.classifier.origin.name}

    def probes(self) -> Tensor:
        return super().probes()[-2:]

    def require_confidence(self, as_goal: bool, reject_below: float) -> None:
        if as_goal:
            raise InputError(
                "threat.goal: a detector has no confidence goal. Use harm.outcomes: missed."
            )
        if reject_below and self.classifier is None:
            raise InputError(
                "asset.reject_below is for a classifier. Set the card's score_threshold."
            )
        if reject_below and self.classifier and self.classifier.traits.sigmoid:
            raise InputError(
                "asset.reject_below: behind a detector, it needs a softmax classifier."
            )

    def worth_attacking(self, photos: list[Photo]) -> list[Photo]:
        """Those that it reads when clean, if any: it misses far signs unaided."""
        read = (self.logits_of(self._scan(photo)).argmax() for photo in photos)
        return [p for p, label in zip(photos, read, strict=True) if label == p.label] or photos

    def at_sizes(
        self, photos: list[Photo], heights_px: tuple[float, float], seed: int
    ) -> list[Photo]:
        random, (least, most), sized = np.random.default_rng(seed), np.log(heights_px), []
        for photo in photos:
            if (height_px := photo.sign_box[3] - photo.sign_box[1]) <= heights_px[1]:
                sized.append(photo)
                continue
            steps = (np.arange(_COPIES) + random.random(_COPIES)) / _COPIES
            sized += [
                from_farther(photo, px / height_px) for px in np.exp(least + steps * (most - least))
            ]
        return sized

    def in_other_surroundings(self, photos: list[Photo], face: Face, seed: int) -> list[Photo]:
        outline, count = face.draw(128)[..., 3].copy(), min(_MOST_SCATTERED, 8 * len(photos))
        return self.worth_attacking(scattered(photos, outline, count, np.random.default_rng(seed)))

    def views_of(self, photos: Sequence[Photo]) -> Views:
        images = super().views_of(photos).images
        crops = (in_a_frame(photo)[0].crop(VIEW.margin) for photo in photos)
        return Views(images, Framing.of(list(map(Place, crops, images.clone(), photos))))

    def framing(self, photos: Iterable[Photo]) -> Framing:
        crops = (in_a_frame(photo)[0].crop(VIEW.margin) for photo in photos)
        return Framing.of([Place(crop, self.prepare(crop)) for crop in crops])

    def drawn_framing(self, count: int, height_per_width: float = 1.0) -> Framing:
        shapes = ((round(side * height_per_width), side, 3) for side in _DRAWN_SIZES_PX)
        blanks = [Photo(str(shape), np.full(shape, 128, np.uint8), 0) for shape in shapes]
        known = self.framing(blanks[::-1]).known
        return Framing(known, torch.arange(count) % len(known))

    @torch.no_grad()
    def candidates(self, frame: Pixels) -> Candidates:
        """With their boxes in the frame's pixels."""
        letterbox = self.settings.letterbox_of(frame.shape)
        fitted = to_tensor(letterbox.fit(frame, self.settings.padding)).to(self.device)
        with full_precision(self.original), flushed_denormals():
            boxes, scores = self.original(fitted)
        if scores.isnan().any() or boxes.isnan().any():
            raise InputError(f"{self.origin.name}: the model's output holds NaN.")
        return letterbox.to_frame(boxes.cpu()), scores.cpu()

    def named(
        self, frame: Pixels, candidates: Candidates | None = None
    ) -> Iterator[tuple[int, float, Box]]:
        """The whole pipeline's class, confidence and box for each detection."""
        found = suppressed(candidates or self.candidates(frame), self.settings)
        rows = zip(found.labels.tolist(), found.scores.tolist(), found.boxes.tolist(), strict=True)
        for label, score, box in rows:
            if self.classifier is None:
                yield label, score, tuple(box)
            elif label in self.sign_labels:
                top = self._classified(frame, tuple(box)).exp().max(0)
                yield int(top.indices), float(top.values), tuple(box)

    def _classified(self, frame: Pixels, box: Box) -> Tensor:
        """The classifier's log-probabilities for a box."""
        assert self.classifier
        crop = self.classifier.prepare(photo_at(frame, box))
        return self.classifier.score(crop[None])[0].log_softmax(0).cpu()

    def _logits(self, odds: Tensor, named: Tensor | None) -> Tensor:
        """From the detector's log-odds (N, its classes), and the classifier's answer if any."""
        bar = float(log_odds_of(torch.tensor(self.settings.score_threshold)))
        if named is None:
            return torch.cat([odds, torch.full_like(odds[:, :1], bar)], 1)
        shortfall = bar - odds[:, self.sign_labels].amax(1, keepdim=True)
        return torch.cat([named, named.amax(1, keepdim=True).detach() + shortfall], 1)

    def _scan(self, photo: Photo) -> Scan:
        frame, box = whole_frame(photo)
        return Scan(frame, box, self.candidates(frame))

    def scans(self, views: Views | Tensor) -> Iterator[Scan]:
        """Each view in its whole frame."""
        return map(self._scan, map(_with_view, *self._placed(views)))

    def _odds(self, scan: Scan) -> tuple[Tensor, Box]:
        """The log-odds of each of the detector's classes, and the box for a classifier.

        That is the detection's, or the true one where the sign is missed.
        """
        candidates, box = scan.candidates, torch.tensor(scan.box, dtype=torch.float32)
        found = suppressed(candidates, self.settings)
        own = box_iou(found.boxes, box[None])[:, 0] >= self.settings.match_iou
        own &= torch.isin(found.labels, torch.tensor(self.sign_labels, dtype=torch.long))
        odds = log_odds_of(matched_scores(candidates, found, box, self.settings))
        return odds, tuple(found.boxes[own][0].tolist()) if own.any() else scan.box

    def logits_of(self, scan: Scan) -> Tensor:
        """(classes), on the CPU."""
        odds, box = self._odds(scan)
        named = self._classified(scan.frame, box)[None] if self.classifier else None
        return self._logits(odds[None], named)[0]

    def _placed(self, views: Views | Tensor) -> tuple[Tensor, list[Place]]:
        """The fitted images and their places. Views with no frames get drawn ones."""
        views = Views.of(views)
        return VIEW.fit(views.images), list(views.framing) or list(self.drawn_framing(len(views)))

    @torch.no_grad()
    def score(self, views: Views | Tensor) -> Tensor:
        images = Views.of(views).images
        if not len(images):
            return images.new_zeros(0, len(self.classes))
        return torch.stack([self.logits_of(scan) for scan in self.scans(views)]).to(images.device)

    def _fit(self, place: Place) -> tuple[Tensor, Tensor, tuple[int, ...]]:
        frame, box = whole_frame(place.photo)
        letterbox = self.settings.letterbox_of(frame.shape)
        fitted = torch.from_numpy(letterbox.fit(frame, self.settings.padding)).permute(2, 0, 1)
        return fitted, letterbox.to_input(torch.tensor(box, dtype=torch.float32)), frame.shape

    def _changed_input(self, view: Tensor, place: Place) -> ChangedInput:
        (fitted, box, shape), setting = self._fitted(place), in_a_frame(place.photo)[1]
        letterbox, device = self.settings.letterbox_of(shape), view.device
        rows, columns = (
            letterbox.matrix(axis, slice(span.start + offset, span.stop + offset)).to(device)
            for axis, (span, offset) in enumerate(
                zip(_sign_pixels(place.photo), (setting.top, setting.left), strict=True)
            )
        )
        return ChangedInput(fitted.to(device), rows, _change(view, place), columns, box.to(device))

    @torch.no_grad()
    def _lost_in_a_tile(self, places: Sequence[Place]) -> Tensor:
        """(N) log-odds. With less context a sign scores lower, so an attack would stop early."""
        assert self.copy
        if new := [place for place in dict.fromkeys(places) if place not in self._losses]:
            clean = [self._changed_input(place.view.to(self.device), place) for place in new]
            in_tiles = tiled_log_odds(self.copy, clean, self.tiles).cpu()
            for place, tiled in zip(new, in_tiles, strict=True):
                whole = self._odds(self._scan(place.photo))[0]
                found = whole.max() > log_odds_of(torch.tensor(self.settings.score_threshold))
                lost = (whole.max() - tiled[whole.argmax()]).clamp(-_MOST_LOST, _MOST_LOST)
                self._losses[place] = float(lost * found)
        return torch.tensor([self._losses[place] for place in places])

    def differentiable(self, views: Views | Tensor, straight_through: bool = True) -> Tensor:
        """From tiles, with no NMS. A classifier is shown the view itself."""
        if self.copy is None:
            raise InputError(f"{self.origin.name} gives no gradients.")
        images, places = self._placed(views)
        inputs = [self._changed_input(*pair) for pair in zip(images, places, strict=True)]
        with StraightThrough() if straight_through and self.traits.hard_steps else nullcontext():
            odds = tiled_log_odds(self.copy, inputs, self.tiles)
        if self.tiles > 1:
            odds = odds + self._lost_in_a_tile(places).to(odds.device)[:, None]
        if self.classifier is None:
            return self._logits(odds, None)
        spare = (VIEW.margin - self.classifier.preprocessing.margin) / (1 + 2 * VIEW.margin)
        kept = slice(inset := max(0, round(spare * VIEW.size[0])), VIEW.size[0] - inset)
        named = self.classifier.differentiable(images[..., kept, kept], straight_through)
        return self._logits(odds, named.log_softmax(1))

    def confidence(self, logits: Tensor) -> Tensor:
        """The classifier's, or else the detection's own score."""
        classes = logits[:, :-1]
        return classes.softmax(1).amax(1) if self.classifier else classes.amax(1).sigmoid()

    def without_shortcuts(self) -> "Detector":
        untiled = copy.copy(self)
        untiled.tiles = 1
        return untiled

    @torch.no_grad()
    def checked_on(self, views: Views) -> "Detector":
        """Itself if tiles answer as whole frames do for these views, or else an untiled copy."""
        if self.tiles == 1 or self.copy is None or not len(views):
            return self
        untiled = self.without_shortcuts()

        def lead(reader: Detector) -> Tensor:
            logits = reader.differentiable(views)
            return (logits[:, :-1].amax(1) - logits[:, -1]).clamp(-3, 3)

        return self if (lead(self) - lead(untiled)).abs().mean() <= _TILE_TOLERANCE else untiled
