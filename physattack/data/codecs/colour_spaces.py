"""HDR and wide-gamut pictures, brought to sRGB by FFmpeg's scaler.

A file names its primaries and its transfer curve by the code points of ITU-T H.273.
"""

import re
from functools import cache

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter
from PIL import Image

_HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)  # PQ and HLG
_WIDE = (ColorPrimaries.BT2020, ColorPrimaries.SMPTE431, ColorPrimaries.SMPTE432)
_HEADER_BYTES = 2**16
_IN_HEADER = {"PNG": rb"\0\0\0\x04cICP(.)(.)", "AVIF": rb"colrnclx\0(.)\0(.)"}
_IN_PROFILE = rb"cicp\0{4}([^\0])(.)"


@cache
def _scaler(primaries: int, transfer: int) -> VideoReformatter:
    """One for each colour space, since its lookup table takes over a second to build."""
    return VideoReformatter()


def frame_in_srgb(frame: av.VideoFrame, width: int, height: int) -> np.ndarray:
    """(height, width, 3) bytes. HDR is tone-mapped as ITU-R BT.2408 places its white."""
    if frame.color_trc not in _HDR and frame.color_primaries not in _WIDE:
        return frame.reformat(width, height, "rgb24").to_ndarray()
    if frame.color_trc not in _HDR:  # as with any ordinary clip
        frame.color_trc = ColorTrc.IEC61966_2_1
    converted = _scaler(frame.color_primaries, frame.color_trc).reformat(
        frame, width, height, "rgb24",
        dst_color_trc=ColorTrc.IEC61966_2_1, dst_color_primaries=ColorPrimaries.BT709,
    )  # fmt: skip
    return converted.to_ndarray()


def code_points(image: Image.Image, content: bytes) -> tuple[int, int] | None:
    """A still's primaries and transfer curve, unless it is sRGB or its ICC profile will do."""
    profile, pattern = image.info.get("icc_profile") or b"", _IN_HEADER.get(image.format or "")
    found = re.search(pattern, content[:_HEADER_BYTES], re.DOTALL) if pattern else None
    if nclx := image.info.get("nclx_profile"):
        primaries, transfer = nclx["color_primaries"], nclx["transfer_characteristics"]
    elif found := found or re.search(_IN_PROFILE, profile, re.DOTALL):
        primaries, transfer = ord(found[1]), ord(found[2])
    else:
        return None
    return (
        (primaries, transfer) if transfer in _HDR or (primaries in _WIDE and not profile) else None
    )


def still_in_srgb(image: Image.Image, primaries: int, transfer: int) -> np.ndarray:
    """(H, W, 3) bytes, from a picture with those code points."""
    frame = av.VideoFrame.from_image(image.convert("RGB"))
    frame.color_primaries, frame.color_trc = primaries, transfer
    return np.array(frame_in_srgb(frame, *image.size), order="C")
