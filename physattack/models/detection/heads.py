"""From a detector's raw outputs for one frame to candidate boxes, before any threshold or NMS."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert

Size = tuple[int, int]
Candidates = tuple[Tensor, Tensor]
"""Boxes (A, 4) as x1, y1, x2, y2 in the input's pixels, and scores (A, classes) from 0 to 1."""
Decode = Callable[[Any, Size], Candidates]
"""It is given what the model returned for a batch of one, and the input's height and width."""

_COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
_YOLOX_STRIDES = (8, 16, 32)


def _first(outputs: Any) -> Tensor:
    tensor: Tensor = outputs[0] if isinstance(outputs, list | tuple) else outputs
    return tensor[0].float()


def _corners(centred: Tensor) -> Tensor:
    corners: Tensor = box_convert(centred, "cxcywh", "xyxy")
    return corners


def yolov5(outputs: Any, size: Size) -> Candidates:
    rows = _first(outputs)
    return _corners(rows[:, :4]), rows[:, 4:5] * rows[:, 5:]


def yolov8(outputs: Any, size: Size) -> Candidates:
    rows = _first(outputs).T
    return _corners(rows[:, :4]), rows[:, 4:]


def yolox(outputs: Any, size: Size) -> Candidates:
    """Offsets and log sizes on three grids."""
    rows, cells, strides = _first(outputs), [], []
    for stride in _YOLOX_STRIDES:
        down, across = (torch.arange(side // stride, device=rows.device) for side in size)
        cells.append(torch.cartesian_prod(down, across).flip(1))
        strides.append(torch.full_like(cells[-1], stride))
    cell, stride_px = torch.cat(cells), torch.cat(strides)
    centred = torch.cat([(rows[:, :2] + cell) * stride_px, rows[:, 2:4].exp() * stride_px], 1)
    return _corners(centred), rows[:, 4:5] * rows[:, 5:]


def detr(outputs: Any, size: Size) -> Candidates:
    """The last class is "no object", and boxes are shares of the input."""
    if isinstance(outputs, Mapping):
        outputs = [outputs["logits"], outputs["pred_boxes"]]
    logits, shares = (tensor[0].float() for tensor in outputs[:2])
    return _corners(shares) * shares.new_tensor(size[::-1] * 2), logits.softmax(1)[:, :-1]


def _boxes_scores_labels(outputs: Sequence[Any]) -> tuple[Tensor, Tensor, Tensor]:
    if isinstance(outputs[0], Mapping):
        return outputs[0]["boxes"], outputs[0]["scores"], outputs[0]["labels"]
    if len(outputs) == 1:
        rows = outputs[0].reshape(-1, outputs[0].shape[-1])
        if rows.shape[1] != 6:
            raise ValueError(
                f"expected rows of x1, y1, x2, y2, score and class, not {rows.shape[1]}"
            )
        return rows[:, :4], rows[:, 4], rows[:, 5]
    boxes = max(outputs, key=lambda tensor: (tensor.numel(), tensor.ndim))
    rest = [t.flatten() for t in outputs if t is not boxes and 4 * t.numel() == boxes.numel()]
    # Where both are floats, the scores come first.
    scores, labels = sorted(rest[-2:], key=lambda tensor: not tensor.is_floating_point())
    return boxes.reshape(-1, 4), scores, labels


def ready_boxes(outputs: Any, size: Size) -> Candidates:
    """Torchvision's dictionaries; or from a graph with NMS, one table or three tensors."""
    outputs = [outputs] if isinstance(outputs, Tensor) else outputs
    boxes, scores, labels = _boxes_scores_labels(outputs)
    real = labels >= 0  # a graph of fixed size pads its output
    labels = labels[real].long()
    columns = int(labels.max()) + 1 if len(labels) else 1
    return boxes[real].float(), F.one_hot(labels, columns) * scores[real, None].float()


def in_coco_order(scores: Tensor) -> Tensor:
    """DETR and torchvision number COCO's 80 classes from 1 to 90, with gaps."""
    return F.pad(scores, (0, max(0, 91 - scores.shape[1])))[:, _COCO_IDS]


@dataclass(frozen=True)
class Head:
    """`usual` holds the card's keys that its makers' own code uses."""

    decode: Decode
    usual: Mapping[str, object] = field(default_factory=dict)


_YOLO = {"letterbox": "centre", "resize": "bilinear_aliased", "score_threshold": 0.25}
_NO_NMS = {"letterbox": "none", "nms_iou": None, "score_threshold": 0.5}
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
HEADS = {
    "yolov5": Head(yolov5, _YOLO | {"nms_iou": 0.45}),
    "yolov8": Head(yolov8, _YOLO | {"nms_iou": 0.7}),
    "yolox": Head(
        yolox,
        _YOLO | {"letterbox": "top_left", "channels": "bgr", "scale": 255, "score_threshold": 0.3},
    ),
    # Every part of the frame attends to every other, so tiles would change the answer.
    "detr": Head(detr, _NO_NMS | _IMAGENET | {"tiles": 1}),
    "boxes": Head(ready_boxes, _NO_NMS),
}
