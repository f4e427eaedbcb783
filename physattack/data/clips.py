"""Video files, a frame at a time, upright."""

import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from physattack.data.images import Pixels
from physattack.errors import InputError

CLIP_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mts", ".mpg")
MAX_FRAMES = 3600
MAX_FRAME_PIXELS = 36_000_000
_BACKWARD_BYTES = 256 * 2**20


def is_clip(path: Path | str) -> bool:
    return Path(path).suffix.lower() in CLIP_SUFFIXES


class Clip:
    def __init__(self, path: Path, name: str) -> None:
        self.name = name
        if not path.is_file():
            raise InputError(f"{name}: no such file.")
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # our own error says it better
        self._video = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)
        self._video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self.count, self.width, self.height = (
            int(self._video.get(key))
            for key in (
                cv2.CAP_PROP_FRAME_COUNT,
                cv2.CAP_PROP_FRAME_WIDTH,
                cv2.CAP_PROP_FRAME_HEIGHT,
            )
        )
        if not self._video.isOpened() or self.count < 1:
            raise InputError(f"{name}: not a readable video.")
        if self.count > MAX_FRAMES or self.width * self.height > MAX_FRAME_PIXELS:
            raise InputError(
                f"{name}: {self.count} frames of {self.width}x{self.height}; the limit is "
                f"{MAX_FRAMES} of {MAX_FRAME_PIXELS // 10**6} megapixels. Cut it to one approach."
            )

    def forwards(self, start: int, stop: int | None = None) -> Iterator[tuple[int, Pixels]]:
        self._video.set(cv2.CAP_PROP_POS_FRAMES, start)
        for index in range(start, self.count if stop is None else stop):
            read, frame = self._video.read()
            if not read and index > max(start, self.count - 4):
                return  # containers often promise a frame or two more than they hold
            if not read:
                raise InputError(f"{self.name}: damaged at frame {index} of {self.count}.")
            yield index, np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), np.uint8)

    def backwards(self, start: int) -> Iterator[tuple[int, Pixels]]:
        """Codecs only run forwards, so this decodes a block at a time."""
        block = max(1, _BACKWARD_BYTES // (3 * self.width * self.height))
        for stop in range(start + 1, 0, -block):
            yield from reversed(list(self.forwards(max(0, stop - block), stop)))

    def frame(self, index: int) -> Pixels:
        if not 0 <= index < self.count:
            raise InputError(
                f"{self.name}: no frame {index}; its frames run from 0 to {self.count - 1}."
            )
        return next(self.forwards(index))[1]
