"""A detector as it is deployed: letterbox, network, threshold and NMS, one frame at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import batched_nms, box_iou

from physattack.models.detection.heads import Candidates, Decode, in_coco_order, ready_boxes
from physattack.models.detection.letterbox import Letterbox
from physattack.models.networks import Frozen
from physattack.preprocessing.resizing import LetterboxKind
from physattack.preprocessing.steps import Preprocessing

LEAST_SCORE = 1e-6


@dataclass(frozen=True)
class DetectionSettings:
    """A detection is of the sign if its IoU with the true box is `match_iou` or more.

    Gradients take up to `tiles` × `tiles` views in one input.
    """

    network: Preprocessing
    letterbox: LetterboxKind
    padding: int
    score_threshold: float
    nms_iou: float | None
    match_iou: float
    tiles: int

    @property
    def described(self) -> dict[str, Any]:
        """As JSON values. A detector's stored hash covers these."""
        return dict(vars(self)) | {"network": self.network.described}

    def letterbox_of(self, frame: tuple[int, ...]) -> Letterbox:
        way = self.network
        return Letterbox.of((frame[0], frame[1]), way.size, self.letterbox, way.resize)


class CandidateNetwork(Frozen):
    """From one fitted frame (3, H, W) in [0, 1] to its candidates, with a score for each class."""

    def __init__(
        self, body: Callable[[Tensor], Any], decode: Decode, way: Preprocessing, classes: int
    ) -> None:
        super().__init__()
        self.body, self._decode, self._way, self._classes = body, decode, way, classes

    def forward(self, fitted: Tensor) -> Candidates:
        outputs = self.body(self._way.encode(fitted[None]).contiguous())
        boxes, scores = self._decode(outputs, self._way.size)
        from_torchvision = isinstance(outputs, list) and isinstance(outputs[0], dict)
        if self._classes == 80 and (scores.shape[1] == 91 or from_torchvision):
            scores = in_coco_order(scores)
        elif self._decode is ready_boxes:
            scores = F.pad(scores, (0, max(0, self._classes - scores.shape[1])))
        return boxes.float(), scores.float()


@dataclass(frozen=True)
class Detections:
    """`boxes` (D, 4), `scores` (D) and `labels` (D), the most confident first."""

    boxes: Tensor
    scores: Tensor
    labels: Tensor


def suppressed(candidates: Candidates, settings: DetectionSettings) -> Detections:
    """Each candidate's best class, above the threshold, after NMS within each class."""
    boxes, (scores, labels) = candidates[0], candidates[1].max(1)
    kept = (scores >= settings.score_threshold).nonzero()[:, 0]
    if settings.nms_iou is None:
        kept = kept[scores[kept].argsort(descending=True, stable=True)]
    else:
        kept = kept[batched_nms(boxes[kept], scores[kept], labels[kept], settings.nms_iou)]
    return Detections(boxes[kept], scores[kept], labels[kept])


def matched_scores(
    candidates: Candidates, found: Detections, box: Tensor, settings: DetectionSettings
) -> Tensor:
    """(classes): for each, the best score of a detection of the sign in `box`.

    A class with no such detection gets its best candidate's score, held below the threshold. That
    decides nothing, and tells an attacker how near the class came.
    """
    near = box_iou(candidates[0], box[None])[:, 0] >= settings.match_iou
    scores = F.pad(candidates[1][near], (0, 0, 0, 1)).amax(0)
    scores = scores.clamp(max=0.999 * settings.score_threshold)
    own = box_iou(found.boxes, box[None])[:, 0] >= settings.match_iou
    return scores.scatter_reduce(0, found.labels[own], found.scores[own], "amax")


def log_odds_of(scores: Tensor) -> Tensor:
    return torch.logit(scores.clamp(max=1 - LEAST_SCORE) + LEAST_SCORE / 2)
