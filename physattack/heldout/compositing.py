"""A sticker rendered into a real photo with OpenCV. It shares no image code with the search."""

import math
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from physattack.attacks.stickers.sticker import Sticker
from physattack.data.codecs.images import LUMA, Pixels
from physattack.data.files.tables import Box
from physattack.data.photos import Photo
from physattack.errors import InputError
from physattack.signs.alignment import Placement, align
from physattack.signs.face_changes import FaceChange, Layer

GAMMA = 2.2
_FINE_PX = 160  # render at least this wide, then average down to the photo's pixels


def on_paper(layer: Layer, paper_brightness: float) -> Layer:
    """Scale the inks for paper that is `paper_brightness` times as bright as the sign's white."""
    gain = paper_brightness ** (1 / GAMMA)
    return layer * np.array([gain, gain, gain, 1], np.float32)


def _to_pixel_centres(width: int, height: int) -> NDArray[np.float64]:
    """Return the map from -1..1, edge to edge, to OpenCV's whole-numbered pixel centres."""
    return np.array([[width / 2, 0, (width - 1) / 2], [0, height / 2, (height - 1) / 2], [0, 0, 1]])


def _to_photo(
    placement: Placement, grid: Layer, size: tuple[int, int], offset: tuple[float, float] = (0, 0)
) -> NDArray[np.float64]:
    """Return the map from a grid over the sign's bounding box to a photo of `size` pixels."""
    misplaced = np.array([[1, 0, 2 * offset[0]], [0, 1, 2 * offset[1]], [0, 0, 1]])
    to_photo = (
        _to_pixel_centres(*size)
        @ np.vstack([placement.affine, [0, 0, 1]])
        @ misplaced
        @ np.linalg.inv(_to_pixel_centres(grid.shape[1], grid.shape[0]))
    )
    return np.asarray(to_photo[:2])


def projected(
    photo: Photo, placement: Placement, change: FaceChange, offset: tuple[float, float] = (0.0, 0.0)
) -> Layer:
    """Warp `change` onto the photo's pixels, with the sign's pose and blur but not its light."""
    (height, width), layer = photo.pixels.shape[:2], change.layer
    fine = math.ceil(_FINE_PX / width)
    size = (width * fine, height * fine)
    sigma_px = max(placement.blur * layer.shape[1], 0.01)
    blurred = cv2.GaussianBlur(layer, (0, 0), sigma_px, borderType=cv2.BORDER_CONSTANT)
    warped = cv2.warpAffine(blurred, _to_photo(placement, layer, size, offset), size)
    seen = cv2.resize(warped, (width, height), interpolation=cv2.INTER_AREA)
    return np.asarray(seen, dtype=np.float32)


def shade_in(photo: Photo, placement: Placement) -> Layer:
    """Return how strongly each of the photo's pixels (H, W, 1) is lit, beside the sign's mean."""
    size = (photo.pixels.shape[1], photo.pixels.shape[0])
    to_photo = _to_photo(placement, placement.shade, size)
    shade = cv2.warpAffine(placement.shade, to_photo, size, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(shade, np.float32)[..., None]


def blended(photo: Photo, placement: Placement, seen: Layer) -> Photo:
    """Blend a `projected` layer into the photo in the sign's light, clipped as by a sensor."""
    colour, alpha = seen[..., :3], seen[..., 3:]
    if placement.monochrome:
        colour = (colour @ np.array(LUMA, np.float32))[..., None]
    lit = placement.black * alpha + (placement.white - placement.black) * colour
    pixels = photo.pixels * (1 - alpha) + 255 * lit * shade_in(photo, placement)
    return replace(photo, pixels=pixels.round().clip(0, 255).astype(np.uint8))


def composite(
    photo: Photo,
    placement: Placement,
    change: FaceChange,
    offset: tuple[float, float] = (0.0, 0.0),
    paper_brightness: float = 1.0,
) -> Photo:
    """Return the photo with `change` on the sign, in the sign's pose, light and blur.

    `offset` misplaces the change, in face widths and heights.
    """
    seen = projected(photo, placement, change, offset)
    return blended(photo, placement, on_paper(seen, paper_brightness))


def stickered(pixels: Pixels, box: Box | None, sticker: Sticker) -> Pixels:
    """Put `sticker` on the sign in `box` of a whole photo. Without a box, the photo is a crop."""
    height, width = pixels.shape[:2]
    if box and not (
        0 <= box[0] < box[2] - 4 <= width - 4 and 0 <= box[1] < box[3] - 4 <= height - 4
    ):
        raise InputError(f"the box {list(box)} is no region of the {width}x{height} photo.")
    crop, result = Photo("", pixels, 0, box).crop(0.2), pixels.copy()
    left, top = (round(box[i] - crop.sign_box[i]) if box else 0 for i in (0, 1))
    done = composite(
        crop, align([crop], sticker.face)[0], FaceChange.of_rgba(sticker.rgba, 512)
    ).pixels
    result[top : top + done.shape[0], left : left + done.shape[1]] = done
    return result
