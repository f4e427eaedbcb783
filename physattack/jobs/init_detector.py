"""`init` for a detector: what its file declares, and what its labelled frames show."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from physattack.data.photos import Photo
from physattack.datasets.road_frames import RoadFrames, read_road_frames
from physattack.discovery.detectors import DetectorTrial, detector_trials
from physattack.errors import InputError
from physattack.models.detection.heads import HEADS
from physattack.models.detection.outputs import COCO_CLASSES, shapes_in_words, tensors_of
from physattack.models.detection.pipeline import DetectionSettings
from physattack.models.detection.possible_layouts import possible_layouts
from physattack.models.detection.sources import DetectorSource
from physattack.progress import Progress
from physattack.protocol.card_schema import DetectorInterface
from physattack.protocol.class_lists import CardClasses
from physattack.protocol.documents import read_values
from physattack.readers.detector_assembly import Decoding, assemble_detector
from physattack.readers.detector_examples import ExampleDetections, disagreements, prove_detector
from physattack.readers.reader import Origin
from physattack.signs.catalogue import Catalogue
from physattack.signs.countries import shipped_catalogue, sign_named

_USUAL_PX, _USUAL_UNPADDED_PX = 640, 800
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class FoundDetector:
    """`trials` holds every preprocessing that was tried, the chosen one first.

    `signs` are the labelled ones that the whole pipeline can name. `doubts` are what was guessed.
    """

    trials: Sequence[DetectorTrial]
    classes: CardClasses
    signs: Sequence[Photo]
    doubts: Sequence[str]

    @property
    def outputs(self) -> Mapping[str, object]:
        """The card's key, which is empty where the head's own layout is right."""
        best = self.trials[0]
        return {} if best.layout == HEADS[best.head].layout else best.layout.stated


def _declared_size(source: DetectorSource, size: int | None) -> list[int | None]:
    """By the graph, the user or the metadata, in that order."""
    shape = source.shape if len(source.shape) == 4 else (1, 3, None, None)
    fixed, declared = shape[1:3] if _channels_last(source) else shape[2:], source.declared("imgsz")
    sides = declared if isinstance(declared, list | tuple) and declared else [declared]
    declared = [own if isinstance(own, int) else None for own in (sides[0], sides[-1])]
    return [side or size or own for side, own in zip(fixed, declared, strict=True)]


def _channels_last(source: DetectorSource) -> bool:
    return len(source.shape) == 4 and source.shape[3] == 3 and source.shape[1] != 3


def blank_outputs(source: DetectorSource, size: int | None) -> dict[str, Tensor] | None:
    """What the model gives for a grey frame. None if those are a classifier's scores."""
    blank = torch.full((1, 3, *(side or _USUAL_PX for side in _declared_size(source, size))), 0.5)
    try:
        with torch.no_grad():
            outputs = source.original(blank.movedim(1, 3) if _channels_last(source) else blank)
    except Exception:  # the user's code, or a runtime with its own error types
        return None
    tensors = tensors_of(outputs, source.output_names)
    if len(tensors) > 1 and any(
        own.shape[-1:] in ((4,), (5,)) and (own.ndim == 3 or len(tensors) > 2)
        for own in tensors.values()
    ):
        return tensors
    # Six class scores are no table of boxes, whatever feature maps come with them.
    scores = (own for own in tensors.values() if own.ndim != 3 or own.shape[-1] != 6)
    return (
        None
        if not tensors or any(own.numel() == max(own.shape, default=1) > 0 for own in scores)
        else tensors
    )


def _classes_of(
    source: DetectorSource, blank: Mapping[str, Tensor], size: Sequence[int]
) -> CardClasses:
    """From the metadata. A model with none is taken for COCO's if it has a score for as many."""
    coco = shipped_catalogue("coco")
    if source.names and source.names != coco.names:
        return CardClasses.of_names(source.names)
    layouts = possible_layouts(blank, (size[0], size[1]), COCO_CLASSES)
    if source.names or any(
        not own.labels and not own.scores[:-1].endswith(("84", "85")) for own in layouts
    ):
        return CardClasses(coco, "coco")
    raise InputError(
        f"the detector does not name its classes, and its outputs are {shapes_in_words(blank)}. "
        "Give the names with --classes: coco, a YOLO YAML file, or a list."
    )


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
    return ", ".join(names[:_NAMES_SHOWN]) + more


def framed_signs(data: Path, catalogue: Catalogue, frames: RoadFrames | None = None) -> list[Photo]:
    frames = frames or read_road_frames(data, catalogue, read_values)
    if not frames.signs:
        raise InputError(
            f"{data}: none of its {frames.others.total()} boxes is of a class of the model. The "
            f"boxes are of {_some(list(frames.others))}; the model has {_some(catalogue.names)}. "
            "Give the model's classes with --classes, with aliases in a catalogue where the names "
            "differ. If a classifier names the signs, give its card with --classifier."
        )
    return frames.signs


def _as_its_commonest_sign(classes: CardClasses, boxes: Counter[str]) -> tuple[CardClasses, str]:
    """A sticker needs one face, so a detector of any sign is tested on one kind."""
    name = max(
        boxes,
        key=lambda own: (sign_named(own).name == "stop", bool(sign_named(own).face), boxes[own]),
    )
    generic = classes.catalogue[0].name
    sign = replace(sign_named(name), name=generic, aliases=(name,))
    doubt = (
        f"The detector has the one class '{generic}', so the catalogue tests it on the boxes of "
        f"'{name}'. If a classifier names the signs, run init again with --classifier."
    )
    catalogue = replace(classes.catalogue, signs=(sign,))
    return CardClasses(catalogue, like={0: sign_named(name).name}, aliases={0: name}), doubt


def _nearest_to(
    examples: ExampleDetections, best: DetectorTrial, source: DetectorSource, catalogue: Catalogue
) -> DetectorTrial:
    """With the letterbox and the threshold that give the user's own detections."""
    lowest = min(score for own in examples.frames.values() for _, score, _ in own)
    fits: list[Any] = [best.settings.letterbox, "centre", "top_left", "none"] + [
        "unpadded"
    ] * source.takes_any_size
    thresholds = [t for t in (best.settings.score_threshold, 0.5, 0.25) if t <= lowest] + [
        int(100 * lowest) / 100
    ]
    plain, decoding = (
        replace(source, copies=(), before_nms=DetectorSource.before_nms),
        Decoding(best.head, best.layout),
    )
    tried = (
        replace(best.settings, letterbox=fit, score_threshold=bar)
        for bar in dict.fromkeys(thresholds)
        for fit in dict.fromkeys(fits)
    )
    origin = Origin("the nearest card")
    readers = [assemble_detector(plain, decoding, catalogue, own, origin) for own in tried]
    nearest = min(readers, key=lambda reader: sum(1 for _ in disagreements(reader, examples)))
    prove_detector(nearest, examples)
    return replace(best, settings=nearest.settings)


def find_detector(
    source: DetectorSource,
    blank: Mapping[str, Tensor],
    data: Path,
    classes: CardClasses | None,
    size: int | None,
    named_by: Catalogue | None,
    examples: ExampleDetections | None,
    progress: Progress,
) -> FoundDetector:
    """`named_by` holds the classes of a classifier behind it."""
    if source.metadata.get("task") == "obb":
        raise InputError("the detector gives rotated boxes. Read them with a head of your own.")
    declared, doubts = _declared_size(source, size), []
    classes = classes or _classes_of(source, blank, [side or _USUAL_PX for side in declared])
    frames = read_road_frames(data, named_by or classes.catalogue, read_values)
    if generic := len(classes.catalogue.names) == 1 and bool(named_by or not frames.signs):
        trial_signs = read_road_frames(data, classes.catalogue, read_values, any_sign=0).signs
    elif named_by:
        trial_signs = framed_signs(data, classes.catalogue)
    else:
        trial_signs = framed_signs(data, classes.catalogue, frames)
    if generic and not named_by and frames.others:
        classes, doubt = _as_its_commonest_sign(classes, frames.others)
        doubts.append(doubt)
    signs = framed_signs(data, named_by, frames) if named_by else trial_signs

    def settings_of(head: str, way: Mapping[str, Any]) -> DetectionSettings:
        unpadded = head in ("detr", "boxes") and source.takes_any_size and _keeps_proportions(blank)
        sides = [side or (_USUAL_UNPADDED_PX if unpadded else _USUAL_PX) for side in declared]
        given = {"size": sides, "layout": "nhwc" if _channels_last(source) else "nchw"}
        given |= {"letterbox": "unpadded"} if unpadded else {}
        keys = DetectorInterface.model_validate({**way, **given, "head": head, "classes": 2})
        return keys.detection_settings(keys.preprocessing())

    trials = detector_trials(
        source, settings_of, len(classes.catalogue.names), trial_signs, progress
    )
    if not trials or not trials[0].found:
        boxes = Counter(classes.catalogue.names[sign.label] for sign in trial_signs) + frames.others
        raise InputError(
            f"no way of reading the detector's outputs finds any of the signs. The outputs are "
            f"{shapes_in_words(blank)}. The model has {len(classes.catalogue.names)} classes: "
            f"{_some(classes.catalogue.names)}. The boxes are of {_some(list(boxes))}. If those "
            "names are right, write the card's 'outputs' or a 'head' callable: docs/detectors.md."
        )
    if examples and not named_by:
        trials[0] = _nearest_to(examples, trials[0], source, classes.catalogue)
    if None in declared:
        doubts.append(
            f"The model does not say what size of input it takes, so "
            f"{trials[0].settings.network.size[0]} is a guess. Give yours with --size."
        )
    return FoundDetector(trials, classes, signs, doubts)


def _keeps_proportions(blank: Mapping[str, Tensor]) -> bool:
    """By the names that DETR and torchvision give their outputs."""
    return bool(
        {"logits", "pred_boxes"} <= blank.keys() or list(blank)[:3] == ["boxes", "labels", "scores"]
    )
