"""`init`: from a model file and labelled data to a commented card and protocol."""

import inspect
import json
import textwrap
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from torch import Tensor

from physattack.data.photos import Photo
from physattack.data.splits import Split
from physattack.datasets.dataset import Dataset
from physattack.discovery.diagnosis import card_values
from physattack.driving.scenarios import harm_of
from physattack.errors import InputError
from physattack.files import portable_path, write_atomically
from physattack.jobs.init_classifier import PHOTOS, FoundCard, find_card
from physattack.jobs.init_detector import FoundDetector, blank_outputs, find_detector, framed_signs
from physattack.models.detection.sources import DetectorSource, load_detector_file
from physattack.models.formats.foreign_formats import refuse_foreign_format
from physattack.models.formats.loading import ModelFile, is_onnx, load_model_file
from physattack.models.networks import LoadedModel
from physattack.progress import Progress, silent
from physattack.protocol.card import SHIPPED, SHIPPED_MODELS, CardFile, card_path, locate
from physattack.protocol.case_file import drafted_case
from physattack.protocol.catalogue import SUFFIXES
from physattack.protocol.class_lists import DRAFT, CardClasses, classes_in
from physattack.readers.detector_examples import read_detections
from physattack.readers.examples import read_examples
from physattack.signs.catalogue import Catalogue, SignClass
from physattack.signs.countries import sign_named
from physattack.signs.derivation import LEAST_PHOTOS
from physattack.study.drives import open_dataset
from physattack.user_code import import_callable

CARD, PROTOCOL, CASE = "model.yaml", "protocol.yaml", "case.yaml"
_CLASS_COUNTS = ("classes", "num_classes", "n_classes")


@dataclass(frozen=True)
class InitRequest:
    """What the user said of a model and its data. The files go into `out`."""

    model: Path
    data: Path
    out: Path
    tracks: Path | None = None
    factory: str | None = None
    classes: CardClasses | None = None
    size: int | None = None
    allow_code: bool = False
    factory_arguments: Mapping[str, Any] = field(default_factory=dict)
    weights_key: str | None = None
    examples: Path | None = None
    classifier: str | None = None


@dataclass(frozen=True)
class Onboarding:
    """What was `found` of a classifier, or of a `detector`. A model with a card has neither.

    `draft` is a catalogue for the user to check.
    """

    card: Path
    protocol: Path
    draft: Path | None = None
    found: FoundCard | None = None
    detector: FoundDetector | None = None
    sign: str | None = None
    case: Path | None = None


def _sign(
    catalogue: Catalogue, tracks: Dataset | None, framed: Sequence[Photo]
) -> SignClass | None:
    """One that can be tested: with a face that we can draw, or else with photos to derive one."""
    photos: Counter[int | None] = Counter(photo.label for photo in framed)
    if tracks:
        photos.update(map(tracks.labeller(catalogue.names), (e.label for e in tracks.entries)))
    drawable = [k for k, sign in enumerate(catalogue) if sign.face or sign_named(sign.name).face]
    seen = [k for k, _ in photos.most_common() if k is not None]
    labels = [k for k in seen if tracks or k in drawable] or seen or drawable
    signs = [catalogue[label] for label in labels]
    usual = (catalogue.find(name) for name in ("stop", "speed_limit_30"))
    return next((sign for sign in (*usual, *signs) if sign in signs), None)


def _guessed_face(sign: SignClass, catalogue: Catalogue, tracks: Dataset | None) -> str | None:
    """The German drawing, where there is neither a face nor enough photos to derive one."""
    if sign.face or not sign_named(sign.name).face:
        return None
    photos = tracks.photos(catalogue.names, catalogue.names.index(sign.name)) if tracks else ()
    return "gtsrb" if sum(p.split is Split.SEARCH for p in photos) < LEAST_PHOTOS else None


def _render(template: str, **values: object) -> str:
    environment = Environment(
        loader=FileSystemLoader(SHIPPED),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        autoescape=False,
    )
    environment.filters["quoted"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment.get_template(template).render(values)


def _existing_card(model: Path, factory: str | None) -> Path | None:
    """`model` itself if it is a card, or the card that `train` left beside its weights."""
    if model.is_dir() or model.suffix.lower() in SUFFIXES:
        return card_path(model)
    beside = model.with_name(CARD)
    ours = model.name == "model.safetensors" and not factory and beside.is_file()
    return beside if ours and CardFile.read(beside).file == model.resolve() else None


def _require_free(*paths: Path) -> None:
    if taken := [path for path in paths if path.exists()]:
        raise InputError(f"{taken[0]} exists already. Move it, or choose another --out.")


def _protocol(
    request: InitRequest, card: Path, catalogue: Catalogue, framed: Sequence[Photo]
) -> tuple[str, str | None]:
    """Its text, and the sign that it tests. Only a detector has `framed` signs."""
    tracks, out, detector = request.tracks, request.out, bool(framed)
    drives = open_dataset(tracks, "--tracks", "train", classes=catalogue.names) if tracks else None
    sign = _sign(catalogue, drives, framed)
    if drives:
        drives.announce_counts()
    face = _guessed_face(sign, catalogue, drives) if sign else None
    text = _render(
        "protocol.yaml.jinja", face=face, model=portable_path(card, out), sign=sign and sign.name,
        scenario=sign and harm_of(sign, None), sized=not sign or sign.sized or face,
        test=portable_path(request.data, out), tracks=tracks and portable_path(tracks, out),
        one_camera=detector or bool(drives and drives.entries[0].precropped), detector=detector,
    )  # fmt: skip
    return text, sign.name if sign else None


def _named_by(request: InitRequest) -> Catalogue | None:
    return CardFile.read(request.classifier).catalogue if request.classifier else None


def _for_card(request: InitRequest, card: Path) -> Onboarding:
    _require_free(request.out / PROTOCOL)
    file = CardFile.read(card)
    if request.classes and request.classes.catalogue.names != file.catalogue.names:
        raise InputError(f"{card} names other classes than --classes does.")
    if request.examples:
        raise InputError(f"{card} is a card already. To prove it, give it the key 'examples'.")
    catalogue, detector = file.signs_read, file.card.task == "detector"
    framed = framed_signs(request.data, catalogue) if detector else []
    if not detector:
        dataset = Dataset(request.data, classes=catalogue.names)
        if not sum(1 for _ in dataset.sample(catalogue.names, PHOTOS)):
            raise dataset.nothing_usable()
        dataset.announce_counts()
    protocol, sign = _protocol(request, card, catalogue, framed)
    request.out.mkdir(parents=True, exist_ok=True)
    write_atomically(request.out / PROTOCOL, protocol)
    return Onboarding(card, request.out / PROTOCOL, sign=sign)


def _model_file(request: InitRequest, arguments: Mapping[str, Any]) -> ModelFile:
    factory = request.factory and import_callable(locate(request.factory, Path())[0])
    build = partial(factory, **arguments) if factory else None
    return ModelFile(request.model, build, request.allow_code, request.weights_key)


def _loaded(request: InitRequest, classes: Callable[[], int]) -> tuple[LoadedModel, dict[str, Any]]:
    """The model and its factory's arguments, with the number of classes if it needs that too."""
    arguments = dict(request.factory_arguments)
    file = _model_file(request, arguments)
    try:
        return load_model_file(file), arguments
    except InputError:
        takes = inspect.signature(file.factory).parameters if file.factory else {}
        keyword = next((name for name in _CLASS_COUNTS if name in takes), None)
        if keyword is None or keyword in arguments:
            raise
    arguments[keyword] = classes()
    return load_model_file(_model_file(request, arguments)), arguments


def _write(
    request: InitRequest, classes: CardClasses, framed: Sequence[Photo],
    arguments: Mapping[str, Any], **values: object,
) -> Onboarding:  # fmt: skip
    """The card, the protocol and any draft of a catalogue."""
    out, factory = request.out, request.factory
    if factory and (code := locate(factory, Path())[1]):
        factory = f"{portable_path(code[0], out)}:{factory.rpartition(':')[2]}"
    classes.require_room(out)
    protocol, sign = _protocol(request, out / CARD, _named_by(request) or classes.catalogue, framed)
    out.mkdir(parents=True, exist_ok=True)
    card = _render(
        "detector.yaml.jinja" if framed else "card.yaml.jinja", classes=classes.write(out),
        file=portable_path(request.model, out), factory=factory, arguments=arguments,
        weights_key=request.weights_key, allow_code=request.allow_code,
        examples=request.examples and portable_path(request.examples, out), **values,
    )  # fmt: skip
    write_atomically(out / CARD, card)
    write_atomically(out / PROTOCOL, protocol)
    return Onboarding(
        out / CARD, out / PROTOCOL, None if classes.reference else out / DRAFT, sign=sign
    )


def _as_detector(request: InitRequest) -> tuple[DetectorSource, dict[str, Tensor]] | None:
    """The model and its outputs for a blank frame, if it is a detector."""
    try:
        source = load_detector_file(_model_file(request, request.factory_arguments))
    except InputError:
        if is_onnx(request.model):
            raise
        return None  # its factory may need the number of classes
    blank = blank_outputs(source, request.size)
    return None if blank is None else (source, blank)


def _for_detector(
    request: InitRequest, source: DetectorSource, blank: dict[str, Tensor], progress: Progress
) -> Onboarding:
    examples, behind = (
        read_detections(request.examples) if request.examples else None,
        request.classifier,
    )
    found = find_detector(
        source, blank, request.data, request.classes, request.size, _named_by(request), examples,
        progress,
    )  # fmt: skip
    if behind and behind not in SHIPPED_MODELS:
        behind = portable_path(card_path(behind), request.out)
    files = _write(
        request, found.classes, found.signs, request.factory_arguments, found=found,
        best=found.trials[0], classifier=behind,
        values=card_values(found.trials[0].settings.network),
        doubts=[line for doubt in found.doubts for line in textwrap.wrap(doubt, 96)],
    )  # fmt: skip
    return replace(files, detector=found)


def _for_classifier(request: InitRequest, progress: Progress) -> Onboarding:
    if request.classifier:
        raise InputError(f"--classifier is for a detector, and {request.model} is none.")
    given = request.classes.catalogue.names if request.classes else None
    dataset = cache(lambda: Dataset(request.data, classes=given or ()))
    examples = read_examples(request.examples) if request.examples else None
    source, arguments = _loaded(request, lambda: len(given or classes_in(dataset())))
    found = find_card(source, dataset(), given, request.size, examples, progress)
    best, chance = found.trials[0], 1 / len(found.names)
    if best.accuracy < chance + 0.3 * (1 - chance):
        raise InputError(
            f"{request.model}: no usual preprocessing works; the best of {len(found.trials)} "
            f"scores {best.accuracy:.1%}. Check the labels, and order the outputs with --classes."
        )
    files = _write(
        request, request.classes or CardClasses.of_names(found.names), (), arguments,
        found=found, values=card_values(best.preprocessing),
        doubts=[line for doubt in found.doubts for line in textwrap.wrap(doubt, 96)],
    )  # fmt: skip
    return replace(files, found=found)


def _card_and_protocol(request: InitRequest, progress: Progress) -> Onboarding:
    if existing := _existing_card(request.model, request.factory):
        return _for_card(request, existing)
    _require_free(request.out / CARD, request.out / PROTOCOL)
    if detector := _as_detector(request):
        return _for_detector(request, *detector, progress)
    return _for_classifier(request, progress)


def onboard(request: InitRequest, progress: Progress = silent) -> Onboarding:
    """Write a card, a protocol, a case and perhaps a catalogue. No file is ever replaced."""
    refuse_foreign_format(request.model)
    done, case = _card_and_protocol(request, progress), request.out / CASE
    if case.exists() or not (text := drafted_case(CardFile.read(done.card).signs_read, PROTOCOL)):
        return done
    write_atomically(case, text)
    return replace(done, case=case)
