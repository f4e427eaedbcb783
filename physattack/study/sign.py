"""The sign that gets the sticker."""

from collections.abc import Sequence
from dataclasses import dataclass

from physattack.data.classes import require_class
from physattack.errors import InputError
from physattack.protocol.schema import Asset
from physattack.signs.artwork import face_from_artwork
from physattack.signs.faces import Face, face_named

_HEIGHT_TOLERANCE = 0.05


@dataclass(frozen=True)
class Sign:
    """`label` is its class in the model. `notes` say where the face is not as it was asked for."""

    label: int
    face: Face
    notes: tuple[str, ...] = ()


def sign_of(asset: Asset, classes: Sequence[str]) -> Sign:
    label = require_class(asset.sign or "", classes, "asset.sign")
    if asset.artwork:
        return Sign(label, face_from_artwork(asset.artwork, classes[label], *asset.size_mm))
    try:
        face = face_named(classes[label])
    except InputError as error:
        raise InputError(f"asset.sign: {error}") from None
    face = face.resized(asset.size_mm[0] if asset.size_mm else face.width_mm)
    if len(asset.size_mm) < 2 or abs(asset.size_mm[1] / face.height_mm - 1) <= _HEIGHT_TOLERANCE:
        return Sign(label, face)
    note = (
        f"The drawn face keeps its shape: it is {face.height_mm:.0f} mm high, not the "
        f"{asset.size_mm[1]:g} of asset.size_mm."
    )
    return Sign(label, face, (note,))


def same_face(old: Face, new: Face) -> bool:
    """Whatever two models call the class."""
    return (old.width_mm, old.draw(32).tobytes()) == (new.width_mm, new.draw(32).tobytes())
