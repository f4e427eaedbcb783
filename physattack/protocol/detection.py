"""The keys of a card that only a detector has."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from physattack.errors import InputError
from physattack.models.detection.heads import HEADS
from physattack.models.detection.pipeline import DetectionSettings
from physattack.preprocessing.steps import Preprocessing
from physattack.protocol.documents import key_name
from physattack.protocol.fields import Listed, Name, OpenShare, Section, Whole, keyword
from physattack.signs.catalogue import Catalogue
from physattack.signs.class_names import require_class

_SAME_HEAD = {"yolov11": "yolov8", "yolo11": "yolov8", "torchvision": "boxes"}
_FOR_A_CALLABLE = {"resize": "bilinear_aliased", "letterbox": "top_left"}


def head_name(head: object) -> str | None:
    """That of a shipped head, or None for a callable."""
    name = _SAME_HEAD.get(key_name(str(head)), key_name(str(head)))
    return name if isinstance(head, str) and name in HEADS else None


def with_usual_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """A card's keys, with its head's usual ones wherever it gives none."""
    name = head_name(values["head"])
    return {**(HEADS[name].usual if name else _FOR_A_CALLABLE), **values}


class DetectionKeys(Section):
    score_threshold: OpenShare = 0.3
    """A candidate with a lower score is no detection."""
    nms_iou: OpenShare | None = 0.45
    """NMS drops a box that overlaps a better one of its class by more. Empty for no NMS."""
    match_iou: OpenShare = 0.5
    """A detection is of the sign if its IoU with the true box is at least this."""
    tiles: Annotated[Whole, Field(ge=1, le=16)] = 4
    """Gradients take up to this many views across and down in one input. 1 is whole frames."""
    sign_classes: Annotated[tuple[Name, ...], Listed] = ()
    """The detector's classes that go on to the classifier. By default those that are signs."""

    def detection_settings(self, network: Preprocessing) -> DetectionSettings:
        """Frames are letterboxed before they reach the `network`."""
        if network.centre_crop:
            raise InputError("centre_crop_from is for a classifier.")
        own = self.model_dump(include=set(DetectionKeys.model_fields) - {"sign_classes"})
        fitted = replace(network, letterbox="none", padding=Preprocessing.padding)
        return DetectionSettings(fitted, network.letterbox, network.padding, **own)

    def sign_labels(self, catalogue: Catalogue) -> list[int]:
        """In COCO only the stop sign has a face. Without faces, every class is taken for a sign."""
        if self.sign_classes:
            return [require_class(n, catalogue.names, "sign_classes") for n in self.sign_classes]
        is_coco = catalogue.find("toothbrush") is not None
        return list(catalogue.faces) if is_coco else list(range(len(catalogue.names)))


Task = Annotated[
    Literal["classifier", "detector"], keyword(detection="detector", detect="detector")
]
