"""A sticker as it ends up on a sign: on paper of some brightness, and a little out of place."""

from dataclasses import dataclass

from physattack.stickers.sticker import Sticker


@dataclass(frozen=True)
class Print:
    """Each drive gets its own error of placement, of up to `placement_error_mm`."""

    sticker: Sticker
    paper_brightness: float = 1.0
    placement_error_mm: float = 0.0
