"""Which layout of outputs and which preprocessing find a detector's labelled signs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from physattack.data.assembling import whole_frame
from physattack.data.codecs.images import to_tensor
from physattack.data.photos import Photo
from physattack.models.detection.box_ops import box_iou
from physattack.models.detection.heads import HEADS
from physattack.models.detection.letterbox import Letterbox
from physattack.models.detection.outputs import OutputLayout, tensors_of
from physattack.models.detection.pipeline import DetectionSettings, suppressed
from physattack.models.detection.possible_layouts import possible_layouts
from physattack.models.detection.sources import DetectorSource
from physattack.progress import Progress, counted

SettingsOf = Callable[[str, Mapping[str, Any]], DetectionSettings]
"""From a head and some of a card's keys, with the head's usual ones for the rest."""
_SIGNS = 24
_NORMALISATIONS: tuple[dict[str, Any], ...] = (
    {"scale": 1, "mean": 0, "std": 1},
    {"scale": 255, "mean": 0, "std": 1},
    {"scale": 1, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
)
_WAYS = [{}, *({"channels": c} | own for c in ("rgb", "bgr") for own in _NORMALISATIONS)]
_CLEAR_GAIN = 0.1
"""In mean score. A smaller gain over the head's usual preprocessing may be luck."""
_MOST_QUERIES = 1000


@dataclass(frozen=True)
class DetectorTrial:
    """`found` of `count` signs were detected as their class.

    `score` is their mean score, each times its box's IoU. `usual` is the head's own preprocessing.
    """

    head: str
    layout: OutputLayout
    settings: DetectionSettings
    found: int
    count: int
    score: float
    usual: bool


@dataclass(frozen=True)
class _Pass:
    tensors: dict[str, Tensor]
    letterbox: Letterbox
    box: Tensor
    label: int


def _by_number(layout: OutputLayout, names: Sequence[str]) -> OutputLayout:
    """With the first output called 0, as a head's own layout has it."""
    places = {key: getattr(layout, key) for key in ("boxes", "scores", "objectness", "labels")}
    first = f"{names[0]}["
    renamed = {
        k: "0[" + own.removeprefix(first)
        for k, own in places.items()
        if own and own.startswith(first)
    }
    return replace(layout, **renamed)  # type: ignore[arg-type]


def _family(layout: OutputLayout, tensors: Mapping[str, Tensor], source: DetectorSource) -> str:
    """The head whose letterbox and thresholds suit a model with that layout."""
    if layout.box_format == "yolox":
        return "yolox"
    if layout.labels:
        # Ultralytics writes its stride, and YOLOv7 numbers its frames.
        return (
            "yolov8" if "stride" in source.metadata or layout.boxes.endswith("[1:5]") else "boxes"
        )
    if layout.objectness:
        return "yolov5"
    few = len(layout.table(tensors, layout.boxes)) <= _MOST_QUERIES
    return "detr" if few and layout.box_scale == "shares" else "yolov8"


@torch.no_grad()
def _passes(
    source: DetectorSource, settings: DetectionSettings, signs: Sequence[Photo]
) -> Iterator[_Pass]:
    for sign in signs:
        frame, box = whole_frame(sign)
        letterbox = settings.letterbox_of(frame.shape)
        fitted = to_tensor(letterbox.fit(frame, settings.padding))[None]
        outputs = source.original(settings.network.encode(fitted).contiguous())
        yield _Pass(
            tensors_of(outputs, source.output_names),
            letterbox,
            torch.tensor([box]).float(),
            sign.label,
        )


def _rows(own: _Pass) -> int:
    """A graph with NMS may give none for one frame."""
    return sum(int(values.count_nonzero()) for values in own.tensors.values())


def _layouts(own: _Pass, classes: int) -> list[OutputLayout]:
    found = possible_layouts(own.tensors, own.letterbox.size, classes)
    return [_by_number(layout, list(own.tensors)) for layout in found]


def _scores(
    layout: OutputLayout, settings: DetectionSettings, passes: Sequence[_Pass], classes: int
) -> list[float]:
    """For each sign, 0 unless the most confident detection of it has its class."""
    scores = []
    for own in passes:
        boxes, by_class = layout.decode(own.tensors, own.letterbox.size, classes)
        fit = box_iou(boxes := own.letterbox.to_frame(boxes), own.box)[:, 0]
        near = fit >= settings.match_iou
        found = suppressed((boxes[near], by_class[near]), settings)
        right = len(found.labels) and found.labels[0] == own.label
        scores.append(float(found.scores[0] * box_iou(found.boxes[:1], own.box)) if right else 0.0)
    return scores


def detector_trials(
    source: DetectorSource,
    settings_of: SettingsOf,
    classes: int,
    signs: Sequence[Photo],
    progress: Progress,
) -> list[DetectorTrial]:
    """The best layout for each preprocessing, the best first.

    They are tried on the largest signs: a small detector misses far ones whatever its card.
    """
    signs = sorted(signs, key=lambda photo: photo.sign_box[1] - photo.sign_box[3])[:_SIGNS]
    families: dict[str, dict[OutputLayout, None]] = defaultdict(dict)
    for way in _WAYS[1:]:
        for own in _passes(source, settings_of("boxes", way), signs[:2]):
            for layout in _layouts(own, classes):
                families[_family(layout, own.tensors, source)][layout] = None
    ways = {(head, settings_of(head, way)): not way for way in _WAYS[::-1] for head in families}
    trials = []
    for head, settings in counted(ways, "preprocessings", len(ways), progress):
        passes, tried = list(_passes(source, settings, signs)), {}
        # A wrong preprocessing can make a sigmoid head look like a softmax, which scores higher.
        suited = [
            own for own in _layouts(max(passes[:4], key=_rows), classes) if own in families[head]
        ]
        for layout in sorted(suited, key=lambda own: own != HEADS[head].layout):
            with suppress(
                ValueError, RuntimeError, IndexError
            ):  # it suited the first frames by chance
                tried[layout] = _scores(layout, settings, passes, classes)
        if tried:
            layout = max(tried, key=lambda own: sum(tried[own]))
            found, score = sum(map(bool, tried[layout])), sum(tried[layout]) / len(signs)
            trials.append(
                DetectorTrial(
                    head, layout, settings, found, len(signs), score, ways[head, settings]
                )
            )

    def preference(trial: DetectorTrial) -> float:
        plain = trial.usual + (not trial.layout.first_label)
        return trial.score + _CLEAR_GAIN * plain * bool(trial.found)

    return sorted(trials, key=preference, reverse=True)
