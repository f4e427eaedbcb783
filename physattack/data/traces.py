"""What ties one picture to another: enough to tell that a held-out one was seen before."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from physattack.data.codecs.images import Pixels

_LOOK_PX = 12
_SAME_LOOK = 0.996
"""A correlation. GTSRB crops of different signs reach 0.987; a JPEG copy is about 0.999."""
_NEAR_LOOK = 0.99


@dataclass(frozen=True)
class Trace:
    """`picture`, `serial` and `clip` are hashes. `camera` is the make and model from EXIF."""

    picture: str
    look: str
    file: str = ""
    route: str | None = None
    device: str = "unknown"
    camera: str | None = None
    serial: str | None = None
    clip: str | None = None
    session: str | None = None
    time: str | None = None


def look_of(pixels: Pixels) -> str:
    """A tiny grey copy, which survives resizing and another codec."""
    stride = max(1, min(pixels.shape[:2]) // 400)
    grey = cv2.cvtColor(np.ascontiguousarray(pixels[::stride, ::stride]), cv2.COLOR_RGB2GRAY)
    tiny = cv2.resize(grey.astype(np.float32), (_LOOK_PX,) * 2, interpolation=cv2.INTER_AREA)
    levels = (tiny - tiny.min()) * (255 / max(float(np.ptp(tiny)), 1))
    return base64.b64encode(levels.round().astype(np.uint8).tobytes()).decode()


def _directions(traces: Sequence[Trace]) -> NDArray[np.float32]:
    content = b"".join(base64.b64decode(trace.look) for trace in traces)
    looks = np.frombuffer(content, np.uint8).reshape(-1, _LOOK_PX**2).astype(np.float32)
    looks -= looks.mean(1, keepdims=True)
    return np.asarray(looks / np.linalg.norm(looks, axis=1, keepdims=True).clip(min=1))


def lookalikes(these: Sequence[Trace], those: Sequence[Trace]) -> list[tuple[Trace, Trace]]:
    """Each of `these` that is one of `those`, perhaps saved again, with that one."""
    if not those:
        return []
    theirs = _directions(those)
    fits = ((trace, theirs @ own) for trace, own in zip(these, _directions(these), strict=True))
    return [(trace, those[int(fit.argmax())]) for trace, fit in fits if fit.max() > _SAME_LOOK]


def near_copies(traces: Sequence[Trace]) -> Iterator[tuple[Trace, Trace]]:
    """Pairs that are one picture but for its brightness, some noise or a mirror."""
    looks = _directions(traces)
    mirrored = looks.reshape(-1, _LOOK_PX, _LOOK_PX)[..., ::-1].reshape(looks.shape)
    for start in range(0, len(traces), 512):
        own, end = looks[start : start + 512], start + 512
        fits = np.maximum(own @ looks[:end].T, own @ mirrored[:end].T)
        for row, column in np.argwhere(fits > _NEAR_LOOK):
            if start + row > column:
                yield traces[start + row], traces[column]
