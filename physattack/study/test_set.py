"""The labelled crops for clean accuracy and the pixel stages. They are decoded as they are read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from physattack.attacks.goals import Goal
from physattack.attacks.worst_cases import Samples
from physattack.camera.rendering import drawn_photos
from physattack.data.classes import canonical
from physattack.data.datasets import Dataset
from physattack.data.image_stacks import stacked, to_bytes
from physattack.data.photos import Photo, Skipped, photos_digest
from physattack.errors import InputError
from physattack.evidence.pairing import Outcome
from physattack.evidence.rates import Grade, Rate, rate_of
from physattack.files import digest
from physattack.models.classifier import Classifier, verdict_logits
from physattack.signs.faces import FACES
from physattack.study.drives import open_dataset

DRAWN_PHOTOS = 240
_LARGEST_DRAWN_PX = 256  # more than the simulated camera resolves


@dataclass(frozen=True)
class Inventory:
    """Digests of the set `as_read` for one model, and of its `pictures` and `labels` as they are
    for any other. `count` images could be used, from the `files`."""

    as_read: str
    pictures: str
    labels: str
    count: int
    skipped: list[Skipped]
    files: frozenset[str]


class TestSet:
    """Without a `path`, at least `drawn` simulated views of the drawn faces.

    With a `limit`, clean accuracy is measured on so many files, the same for every model.
    """

    def __init__(
        self, path: Path | None, model: Classifier, drawn: int, limit: int | None = None
    ) -> None:
        self._path, self._model, self.limit = path, model, limit
        self._drawn_count = max(DRAWN_PHOTOS, drawn)

    @cached_property
    def _dataset(self) -> Dataset | None:
        return open_dataset(self._path, "data.test", "test") if self._path else None

    @cached_property
    def _drawn(self) -> list[Photo]:
        order = {name: place for place, name in enumerate(FACES)}
        faces = self._model.catalogue.faces
        # The first images are the ones attacked, so stop and yield come before the many limits.
        ranked = sorted(faces, key=lambda label: order.get(faces[label].name, len(order)))
        labels = {faces[label]: label for label in ranked}
        if not labels:
            raise InputError("data.test is not set, and no class of this model has a face to draw.")
        way = self._model.preprocessing
        drawn_as = replace(way, size=way.size_within(_LARGEST_DRAWN_PX))
        return drawn_photos(labels, self._drawn_count, drawn_as)

    @property
    def grade(self) -> Grade:
        return Grade.DIGITAL if self._dataset else Grade.SIMULATED

    def _every_photo(self) -> Iterator[Photo]:
        return self._dataset.photos(self._model.classes) if self._dataset else iter(self._drawn)

    @property
    def narrowed(self) -> bool:
        return self.limit is not None and len(self.inventory.files) > self.limit

    @property
    def count(self) -> int:
        """Of `photos`; too few where a narrowed set has several signs in one file."""
        return self.limit if self.limit and self.narrowed else self.inventory.count

    def photos(self) -> Iterator[Photo]:
        if not self.narrowed:
            return self._every_photo()
        # By a hash of the name, so that the order of the files favours no class.
        chosen = set(sorted(self.inventory.files, key=digest)[: self.limit])
        return (photo for photo in self._every_photo() if photo.name in chosen)

    def first(self, count: int) -> Iterator[Photo]:
        if self._dataset is None:
            return iter(self._drawn[:count])
        return self._dataset.sample(self._model.classes, count)

    @cached_property
    def inventory(self) -> Inventory:
        rows = [(p.name, p.fingerprint, p.box, p.drive, p.label) for p in self._every_photo()]
        names = [row[0] for row in rows]
        if self._dataset is None:
            return Inventory(digest(rows), digest(names), "", len(rows), [], frozenset(names))
        if not rows:
            raise self._dataset.nothing_usable()
        return Inventory(
            as_read=digest(rows),
            pictures=digest([row[:-1] for row in rows]),
            labels=digest([canonical(entry.label) for entry in self._dataset.entries]),
            count=len(rows),
            skipped=list(self._dataset.skipped),
            files=frozenset(names),
        )

    @property
    def cache_key(self) -> str:
        as_read = self.inventory.as_read
        return digest(as_read, self.limit) if self.narrowed else as_read


@dataclass(frozen=True)
class AttackedImages:
    """The `count` test images that a pixel stage attacks. It depends on no others."""

    test_set: TestSet
    count: int

    def photos(self) -> Iterator[Photo]:
        return self.test_set.first(self.count)

    @property
    def cache_key(self) -> str:
        return digest(self.count, photos_digest(self.photos()))

    def scored(self, model: Classifier) -> tuple[Samples, list[Photo]]:
        """At the model's size, and their photos less the pixels."""
        photos = [replace(photo, pixels=photo.pixels[:0].copy()) for photo in self.photos()]
        prepared = (to_bytes(model.prepare(photo)[None]) for photo in self.photos())
        labels = torch.tensor([photo.label for photo in photos])
        return Samples.scored(model, stacked(prepared, len(photos)), labels), photos


def read_clean(
    model: Classifier, photos: Iterable[Photo], goal: Goal, bias: Tensor | float = 0.0
) -> pd.DataFrame:
    """One row per photo. `goal` says which predictions are rejected; `bias` joins the logits."""
    parts = []
    for batch, images, labels in model.batches(photos):
        logits = verdict_logits(model, images) + bias
        columns = {
            "file": [photo.name for photo in batch],
            "group": [photo.drive for photo in batch],
            "label": labels.numpy(),
            "predicted": logits.argmax(1).numpy(),
            "outcome": goal.outcomes(logits, labels),
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def accuracy(table: pd.DataFrame, grade: Grade) -> Rate:
    return rate_of(table["outcome"] == Outcome.CORRECT, table["group"], grade)
