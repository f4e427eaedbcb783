"""Held out means untouched."""

from collections.abc import Mapping, Sequence

from physattack.data.photos import Photo
from physattack.data.splits import plain_name
from physattack.errors import InputError
from physattack.evidence.verdicts import Check
from physattack.stickers.sticker import Provenance


class Leak(InputError):
    """A search saw something that is meant to be held out."""


def _some(names: Sequence[str]) -> str:
    unique = list(dict.fromkeys(names))
    return ", ".join(unique[:5]) + (f" and {len(unique) - 5} more" if len(unique) > 5 else "")


def require_held_out(photos: Sequence[Photo], seen: Provenance, shared_device: bool) -> str:
    """Refuse any overlap with what a search saw. Returns the words for how held out they are."""
    routes, pictures = set(map(plain_name, seen.routes)), set(seen.pictures)
    if again := [p.drive for p in photos if p.drive and plain_name(p.drive) in routes]:
        raise Leak(
            f"held-out routes also took part in the sticker's search: {_some(again)}. "
            "Keep each route in one split."
        )
    if again := [photo.name for photo in photos if photo.picture in pictures]:
        raise Leak(
            f"held-out pictures also took part in the sticker's search: {_some(again)}. "
            "Remove the copies."
        )
    devices = set(map(plain_name, seen.devices))
    again = [photo.device for photo in photos if plain_name(photo.device) in devices]
    if again and not shared_device:
        raise Leak(
            f"the held-out drives share a device with the sticker's search: {_some(again)}. Hold "
            "out another device, or declare the one camera with 'data.shared_device: true'."
        )
    return "same device, new routes" if again else "new devices, new routes"


def training_overlap(
    photos: Sequence[Photo], trained_on: Mapping[str, str | None] | None
) -> Check | None:
    """Whether the model has met these drives, by name or by picture. None where it is unknown."""
    if trained_on is None:
        return None
    names, pictures = set(map(plain_name, trained_on)), set(trained_on.values())
    met = sorted({
        photo.drive for photo in photos
        if photo.drive and (plain_name(photo.drive) in names or photo.picture in pictures)
    })  # fmt: skip
    if met:
        detail = f"The model was trained on {len(met)} of the held-out drives: {_some(met)}."
        return Check("unseen_in_training", False, detail)
    return Check("unseen_in_training", True, "The card lists none of the held-out drives.")
