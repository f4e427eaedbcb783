"""Which photo or clip a label is for."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from physattack.captures.labels import Label
from physattack.data.clips import is_clip
from physattack.data.file_names import composed

NO_PHOTO, SEVERAL_PHOTOS = "no photo or clip has that name", "the name fits several pictures"
# Label Studio puts a hash before the name of each upload, and of each download from storage.
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(?:-|__)|[0-9a-f]{32}-")


@dataclass
class LabelMatches:
    """`unmatched` gives the reason for each label that no photo has."""

    by_photo: dict[Path, list[Label]] = field(default_factory=dict)
    unmatched: dict[Label, str] = field(default_factory=dict)


def _named(label: Label) -> PurePosixPath:
    return PurePosixPath(label.image.replace("\\", "/"))


def _stem(path: Path | PurePosixPath) -> str:
    return composed(path.stem).casefold()


def _as_uploaded(stem: str) -> str:
    """Label Studio keeps only those characters of a name that are safe in an address."""
    return re.sub(r"[^-\w.]", "", stem.strip().replace(" ", "_"))


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = zip(one, other, strict=False)
    return next((i for i, (a, b) in enumerate(pairs) if a != b), min(len(one), len(other)))


def _fit(label: Label, photo: Path) -> tuple[bool, int, int, bool]:
    """A phone's live photo is a picture and a clip of one name; a lone box is for the picture."""
    named = label.source.parent / _named(label)
    return (
        not is_clip(photo),
        _shared(named.parts[:-1], photo.parts[:-1]),
        _shared(named.parts[-2::-1], photo.parts[-2::-1]),
        named.suffix.lower() == photo.suffix.lower(),
    )


def _nearest(label: Label, photos: Sequence[Path]) -> list[Path]:
    fitting = [photo for photo in photos if label.frame is None or is_clip(photo)]
    best = max((_fit(label, photo) for photo in fitting), default=None)
    return [photo for photo in fitting if _fit(label, photo) == best]


def match_labels(labels: Sequence[Label], photos: Sequence[Path]) -> LabelMatches:
    """By name less its ending, as photos get converted. Of several photos so named, the nearest."""
    by_stem, by_upload = defaultdict(list), defaultdict(list)
    for photo in photos:
        by_stem[_stem(photo)].append(photo)
        by_upload[_as_uploaded(_stem(photo))].append(photo)
    uploads: dict[str, set[str]] = defaultdict(set)
    for stem in {_stem(_named(label)) for label in labels} - by_stem.keys():
        if prefix := _UPLOAD_PREFIX.match(stem):
            uploads[_as_uploaded(stem[prefix.end() :])].add(stem)
    original_of = {stem: original for original, stems in uploads.items() for stem in stems}

    matches = LabelMatches()
    for label in labels:
        original = original_of.get(stem := _stem(_named(label)))
        chosen = _nearest(label, by_upload[original] if original else by_stem[stem])
        uploaded_twice = original is not None and len(uploads[original]) > 1
        if not chosen:
            matches.unmatched[label] = NO_PHOTO
        elif uploaded_twice or len({photo.with_suffix("") for photo in chosen}) > 1:
            matches.unmatched[label] = SEVERAL_PHOTOS
        else:
            for photo in chosen:
                matches.by_photo.setdefault(photo, []).append(label)
    return matches


def labels_by_photo(labels: Sequence[Label], photos: Sequence[Path]) -> dict[Path, list[Label]]:
    return match_labels(labels, photos).by_photo
