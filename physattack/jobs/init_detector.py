"""`init` for a detector: find its head and preprocessing from frames with boxes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import torch

from physattack.data.photos import Photo
from physattack.errors import InputError
from physattack.models.detection.heads import HEADS
from physattack.models.outputs import as_tensor, named_outputs
from physattack.progress import Progress, counted
from physattack.protocol.card_schema import DetectorInterface
from physattack.protocol.class_lists import CardClasses
from physattack.readers.detector_assembly import DetectorSource, assemble_detector
from physattack.readers.reader import Origin
from physattack.signs.catalogue import Catalogue
from physattack.signs.countries import shipped_catalogue

_SIGNS = 24
_USUAL_PX = 640
_NORMALISATIONS: tuple[dict[str, Any], ...] = (
    {"scale": 1, "mean": 0, "std": 1},
    {"scale": 255, "mean": 0, "std": 1},
    {"scale": 1, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
)
_CLEAR_GAIN = 0.1
"""In mean score. A smaller gain over the head's usual preprocessing may be luck."""


@dataclass(frozen=True)
class DetectorTrial:
    """`found` of `count` signs were detected as their class. `score` is their mean score."""

    head: str
    keys: DetectorInterface
    found: int
    count: int
    score: float
    usual: bool


def input_of(source: DetectorSource, size: int | None) -> dict[str, Any]:
    """The size and layout, as far as the file or the user gives them."""
    shape = source.shape if len(source.shape) == 4 else (1, 3, None, None)
    last = shape[3] == 3 and shape[1] != 3
    sides = shape[1:3] if last else shape[2:]
    return {
        "size": [side or size or _USUAL_PX for side in sides],
        "layout": "nhwc" if last else "nchw",
    }


def class_counts(source: DetectorSource, size: int | None) -> dict[str, int | None]:
    """The heads that can decode this model's output, each with its number of classes if fixed.

    There are none for a classifier.
    """
    given = input_of(source, size)
    blank = torch.full((1, 3, *given["size"]), 0.5)
    try:
        with torch.no_grad():
            outputs = source.original(blank if given["layout"] == "nchw" else blank.movedim(1, 3))
    except Exception:  # the user's code, or a runtime with its own error types
        return {}
    tensors = list(map(as_tensor, named_outputs(outputs).values()))
    if all(own is not None and own.ndim <= 2 and own.shape[:-1].numel() == 1 for own in tensors):
        return {}  # six class scores are no table of boxes
    counts: dict[str, int | None] = {}
    for name, head in HEADS.items():
        with suppress(Exception):  # it is another head's output
            boxes, scores = head.decode(outputs, tuple(given["size"]))
            if name == "boxes":
                counts[name] = None
            elif boxes.shape == (len(scores), 4) and len(scores) > scores.shape[1] > 0:
                counts[name] = scores.shape[1]
    return counts


def classes_of(source: DetectorSource, counts: Sequence[int | None]) -> CardClasses:
    """From the metadata. A model with none is taken for COCO's if it has that many classes."""
    coco = shipped_catalogue("coco")
    if source.names == coco.names or (not source.names and {80, 91} & set(counts)):
        return CardClasses(coco, "coco")
    if not source.names:
        raise InputError("the detector does not name its classes. Give them with --classes.")
    return CardClasses.of_names(source.names)


def _ways(heads: Sequence[str], given: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for head in heads:
        yield head, given
        for channels, normalisation in product(("rgb", "bgr"), _NORMALISATIONS):
            yield head, given | normalisation | {"channels": channels}


def detector_trials(
    source: DetectorSource,
    heads: Sequence[str],
    catalogue: Catalogue,
    signs: Sequence[Photo],
    size: int | None,
    progress: Progress,
) -> list[DetectorTrial]:
    """The best first, on the largest signs: a small detector misses far ones whatever its card."""
    signs = sorted(signs, key=lambda photo: photo.sign_box[1] - photo.sign_box[3])[:_SIGNS]
    plain, trials = DetectorSource(source.original), dict[object, DetectorTrial]()
    ways = list(_ways(heads, input_of(source, size)))
    for head, values in counted(ways, "preprocessings", len(ways), progress):
        keys = DetectorInterface.model_validate(values | {"head": head, "classes": 2})
        if (head, keys.preprocessing()) in trials:
            continue
        with suppress(InputError):  # this head does not suit the model
            settings = keys.detection_settings(keys.preprocessing())
            reader = assemble_detector(plain, HEADS[head].decode, catalogue, settings, Origin())
            logits = torch.cat([own for _, _, own in reader.read(signs)])
            right = logits.argmax(1) == torch.tensor([photo.label for photo in signs])
            score = float((reader.confidence(logits) * right).mean())
            trials[head, keys.preprocessing()] = DetectorTrial(
                head, keys, int(right.sum()), len(signs), score, "channels" not in values
            )
    return sorted(trials.values(), key=lambda t: -(t.score + _CLEAR_GAIN * t.usual * bool(t.found)))


def require_working(model: Path, trials: Sequence[DetectorTrial]) -> DetectorTrial:
    if not trials or not trials[0].found:
        raise InputError(
            f"{model}: no usual head and preprocessing finds any of the signs. Check the boxes' "
            "class names against --classes. For another head, write a callable: docs/detectors.md."
        )
    return trials[0]
