"""What every stage works from: the protocol, the model and the data, each read once."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import torch

from physattack.attacks.campaign import Access
from physattack.attacks.goals import Goal, GoalKind
from physattack.attacks.ledger import Samples, to_bytes
from physattack.camera.conditions import Rig
from physattack.camera.draws import Draws
from physattack.camera.scenes import drawn_photos
from physattack.data.classes import canonical, find_class, require_class
from physattack.data.datasets import Dataset
from physattack.data.layouts import Part
from physattack.data.photos import Photo, Skipped
from physattack.data.splits import Split
from physattack.data.tables import Box
from physattack.errors import InputError
from physattack.evidence.pairing import Outcome
from physattack.evidence.rates import Grade
from physattack.files import derive_seed, digest
from physattack.models.classifier import Classifier
from physattack.models.fingerprint import fingerprint
from physattack.progress import Progress, silent
from physattack.protocol.card import load_card
from physattack.protocol.profiles import load_device, load_printer, load_weather
from physattack.protocol.schema import Protocol
from physattack.signs.artwork import face_from_artwork
from physattack.signs.faces import FACES, Face, face_named
from physattack.stages.fieldwork import Fieldwork
from physattack.stickers.printers import Printer

DRAWN_PHOTOS = 240


def photos_digest(photos: Iterable[Photo]) -> str:
    return digest([(p.name, p.fingerprint, p.label, p.box, p.drive, p.device) for p in photos])


def _open(path: Path, key: str, part: Part, unsealed: bool = False) -> Dataset:
    if not path.exists():
        raise InputError(
            f"{key}: no such folder or file: {path}. Point at your data with --set {key}=PATH, "
            "or download GTSRB with 'physattack data fetch gtsrb'."
        )
    return Dataset(path, part, unsealed)


@dataclass(frozen=True)
class TestRecord:
    """Digests of the test set as this model reads it, and of its `pictures` and `labels` as they
    are for any other model. `count` images could be used."""

    as_read: str
    pictures: str
    labels: str
    count: int
    skipped: list[Skipped]


@dataclass(frozen=True)
class _Tracks:
    """`boxes` are as the data set gives them, before the photos were cut to the model's margin."""

    photos: list[Photo]
    boxes: list[Box | None]
    skipped: list[Skipped]


@dataclass
class Study:
    """With `sign_off`, the sealed split is judged in place of the held-out one."""

    protocol: Protocol
    model: Classifier
    run_id: str = ""
    progress: Progress = silent
    sign_off: bool = False

    def draws(self, *purpose: str) -> Draws:
        return Draws.seeded(derive_seed(self.protocol.seed, *purpose), self.model.device)

    @cached_property
    def printer(self) -> Printer:
        settings = self.protocol.patch
        return (
            Printer("palette", settings.palette)
            if settings.palette
            else load_printer(settings.printer)
        )

    @cached_property
    def rig(self) -> Rig:
        camera = self.protocol.camera
        return Rig(
            **camera.model_dump(exclude={"devices", "weathers"}),
            devices=tuple(map(load_device, camera.devices)),
            weathers=tuple(map(load_weather, camera.weathers)),
        )

    # The threat.

    def goal_of(self, kind: GoalKind) -> Goal:
        threat, target = self.protocol.threat, None
        if kind == "targeted":
            target = require_class(threat.target or "", self.model.classes, "threat.target")
        harmful = frozenset(map(Outcome, self.protocol.harm.outcomes))
        return Goal(kind, target, threat.confidence, self.protocol.asset.reject_below, harmful)

    @property
    def goal(self) -> Goal:
        return self.goal_of(self.protocol.threat.goal)

    @cached_property
    def access(self) -> Access:
        threat = self.protocol.threat
        cards = threat.surrogates if threat.knowledge == "transfer" else ()
        surrogates = [load_card(card).to(self.model.device) for card in cards]
        for card, surrogate in zip(cards, surrogates, strict=True):
            if surrogate.copy is None:
                raise InputError(f"threat.surrogates: {card} gives no gradients.")
            order = [find_class(name, surrogate.classes) for name in self.model.classes]
            if order != list(range(len(surrogate.classes))):
                raise InputError(f"threat.surrogates: {card} has other classes than the model.")
        return Access(threat.knowledge, threat.queries, surrogates)

    @cached_property
    def surrogate_fingerprints(self) -> list[str]:
        return [fingerprint(surrogate) for surrogate in self.access.surrogates]

    @cached_property
    def newer(self) -> Classifier | None:
        """The model that this run's own retest stage tests."""
        card = None if self.sticker_obstacle else self.protocol.retest.model
        return load_card(card).to(self.model.device) if card else None

    # The sign.

    @property
    def sticker_obstacle(self) -> str | None:
        """Why the sticker stages are not tested, if they are not."""
        if self.protocol.threat.perturbation != "sticker":
            return "The threat model allows pixel changes only."
        return None if self.protocol.asset.sign else "The protocol names no asset.sign."

    @property
    def knows_sign(self) -> bool:
        sign = self.protocol.asset.sign
        return sign is not None and find_class(sign, self.model.classes) is not None

    @property
    def label(self) -> int:
        return require_class(self.protocol.asset.sign or "", self.model.classes, "asset.sign")

    @cached_property
    def face(self) -> Face:
        asset, name = self.protocol.asset, self.model.classes[self.label]
        if asset.artwork:
            return face_from_artwork(asset.artwork, name, *asset.size_mm)
        try:
            face = face_named(name)
        except InputError as error:
            raise InputError(f"asset.sign: {error}") from None
        return face.resized(asset.size_mm[0] if asset.size_mm else face.width_mm)

    # The data.

    @property
    def judged(self) -> Split:
        return Split.SEALED if self.sign_off else Split.HELD_OUT

    def _drives_in(self, key: str, path: Path | None) -> _Tracks:
        if path is None or self.sticker_obstacle or not self.knows_sign:
            return _Tracks([], [], [])
        dataset, margin = _open(path, key, "train", self.sign_off), self.model.preprocessing.margin
        photos, boxes = [], []
        for photo in dataset.photos(self.model.classes, self.label):
            photos.append(photo.crop(margin))
            boxes += [] if photo.split is Split.SEALED else [photo.box]
        if not photos:
            raise dataset.nothing_usable(f"photos of '{self.model.classes[self.label]}'")
        if lost := [photo.name for photo in photos if photo.drive is None]:
            raise InputError(
                f"{key}: {len(lost)} photos belong to no drive, such as {lost[0]}. Drives "
                "must be known to be held out: use a CSV list with a 'drive' column."
            )
        return _Tracks(photos, boxes, dataset.skipped)

    @cached_property
    def _tracks(self) -> _Tracks:
        data = self.protocol.data
        tracks = self._drives_in("data.tracks", data.tracks)
        sealed = self._drives_in("data.sealed", data.sealed if self.sign_off else None)
        photos = tracks.photos + [replace(photo, split=Split.SEALED) for photo in sealed.photos]
        return _Tracks(photos, tracks.boxes, tracks.skipped + sealed.skipped)

    @property
    def boxes_digest(self) -> str:
        return digest(self._tracks.boxes)

    def drives(self, *splits: Split) -> list[Photo]:
        """The data set's photos of the sign in those splits, cut to the model's margin."""
        return [photo for photo in self._tracks.photos if photo.split in splits]

    @cached_property
    def fieldwork(self) -> Fieldwork | None:
        data = self.protocol.data
        if data.captures is None or self.sticker_obstacle or not self.knows_sign:
            return None
        return Fieldwork(
            data.captures, self.model, self.label, self.face, data.captures_share_device,
            self.judged, self.progress,
        )  # fmt: skip

    def backgrounds(self, *splits: Split) -> list[Photo]:
        """What a search may see: the data set's drives, and clean captured photos."""
        if not set(splits) <= {Split.SEARCH, Split.TUNING}:
            raise PermissionError("A search sees only the search and tuning splits.")
        work = self.fieldwork
        return self.drives(*splits) + [p for s in splits if work for p in work.backgrounds(s)]

    @cached_property
    def _test(self) -> Dataset | None:
        return _open(path, "data.test", "test") if (path := self.protocol.data.test) else None

    @cached_property
    def _drawn(self) -> list[Photo]:
        known = {face: find_class(name, self.model.classes) for name, face in FACES.items()}
        labels = {face: label for face, label in known.items() if label is not None}
        if not labels:
            raise InputError("data.test is not set, and no drawn sign is a class of this model.")
        count = max(DRAWN_PHOTOS, self.protocol.digital.samples)
        return drawn_photos(labels, count, self.model.preprocessing)

    def test_photos(self) -> Iterator[Photo]:
        """Decoded as they are read, so that a large set need not fit in memory."""
        return self._test.photos(self.model.classes) if self._test else iter(self._drawn)

    @property
    def test_grade(self) -> Grade:
        return Grade.DIGITAL if self._test else Grade.SIMULATED

    @cached_property
    def test_record(self) -> TestRecord:
        rows = [(p.name, p.fingerprint, p.box, p.drive, p.label) for p in self.test_photos()]
        if self._test is None:
            return TestRecord(digest(rows), digest([row[0] for row in rows]), "", len(rows), [])
        if not rows:
            raise self._test.nothing_usable()
        written = [canonical(entry.label) for entry in self._test.entries]
        pictures = digest([row[:-1] for row in rows])
        return TestRecord(
            digest(rows), pictures, digest(written), len(rows), list(self._test.skipped)
        )

    @property
    def skipped(self) -> list[dict[str, str]]:
        sets = {"data.tracks": self._tracks.skipped, "data.test": self.test_record.skipped}
        return [{"data": key} | asdict(item) for key, items in sets.items() for item in items]

    @property
    def used(self) -> dict[str, int]:
        """How many images of each data set were read."""
        return {"data.tracks": len(self._tracks.photos), "data.test": self.test_record.count}

    def sample_photos(self, count: int) -> Iterator[Photo]:
        """The test images that the pixel stages attack."""
        if self._test is None:
            return iter(self._drawn[:count])
        return self._test.sample(self.model.classes, count)

    def samples(self, count: int) -> tuple[Samples, list[Photo]]:
        """Those at the model's size, and their photos less the pixels."""
        images, photos = [], []
        for photo in self.sample_photos(count):
            images.append(to_bytes(self.model.prepare(photo)))
            photos.append(replace(photo, pixels=photo.pixels[:0].copy()))
        labels = torch.tensor([photo.label for photo in photos])
        return Samples.scored(self.model, torch.stack(images), labels), photos
