"""Whole road frames, and where in one a crop lies."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from physattack.data.codecs.images import Pixels


@dataclass(frozen=True, eq=False)
class Frame:
    """It is decoded when it is needed. `fingerprint` stands for its pixels."""

    fingerprint: str
    load: Callable[[], Pixels]

    @property
    def cache_key(self) -> str:
        return self.fingerprint

    @property
    def pixels(self) -> Pixels:
        """Shared with other callers, so copy it before changing it."""
        return _loaded(self)


@lru_cache(maxsize=48)
def _loaded(frame: Frame) -> Pixels:
    return frame.load()


@dataclass(frozen=True)
class Setting:
    """A crop's top left corner in its frame. An `assembled` crop was not taken from that frame.

    A `lone` frame belongs to no approach.
    """

    frame: Frame
    left: int = 0
    top: int = 0
    assembled: bool = False
    lone: bool = False
