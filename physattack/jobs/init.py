"""`init`: from a model file and labelled data to a commented card and protocol."""

import inspect
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from jinja2 import Environment, StrictUndefined

from physattack.data.datasets import Dataset
from physattack.data.photos import Photo
from physattack.driving.scenarios import harm_of
from physattack.errors import InputError
from physattack.files import portable_path, write_atomically
from physattack.jobs.init_detector import (
    DetectorTrial,
    class_counts,
    classes_of,
    detector_trials,
    require_working,
)
from physattack.models.assembly import LoadedModel, looks_like_probabilities
from physattack.models.detection.loading import DetectorSource, load_detector_file
from physattack.models.diagnosis import card_values
from physattack.models.discovery import (
    PreprocessingSearch,
    PreprocessingTrial,
    accepted_shapes,
    output_of,
    text_order,
)
from physattack.models.loading import load_model_file
from physattack.models.networks import Network
from physattack.models.user_code import import_callable
from physattack.progress import Progress, silent
from physattack.protocol.card import SHIPPED, CardFile, card_path, locate
from physattack.protocol.catalogue import SUFFIXES
from physattack.protocol.class_lists import DRAFT, CardClasses, classes_in
from physattack.signs.catalogue import Catalogue, SignClass
from physattack.study.drives import open_dataset
from physattack.study.road_frames import read_road_frames

CARD, PROTOCOL = "model.yaml", "protocol.yaml"
PHOTOS = 600
_CLASS_COUNTS = ("classes", "num_classes", "n_classes")


@dataclass(frozen=True)
class Onboarding:
    """`trials` holds every way of preparing images that was tried, the chosen one first.

    A model that had a card already has none. `draft` is a catalogue for the user to check.
    """

    card: Path
    protocol: Path
    trials: list[PreprocessingTrial]
    draft: Path | None = None
    detector_trials: Sequence[DetectorTrial] = ()


def _sign(catalogue: Catalogue, tracks: Dataset | None) -> SignClass | None:
    """One that can be tested: with drives if there are any, and otherwise with a face."""
    frames: Counter[int | None] = Counter()
    if tracks:
        frames.update(map(tracks.labeller(catalogue.names), (e.label for e in tracks.entries)))
    labels = [label for label, _ in frames.most_common() if label is not None] or catalogue.faces
    signs = [catalogue[label] for label in labels]
    usual = (catalogue.find(name) for name in ("stop", "speed_limit_30"))
    return next((sign for sign in (*usual, *signs) if sign in signs), None)


def _render(template: str, **values: object) -> str:
    environment = Environment(
        undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True, autoescape=False
    )
    environment.filters["quoted"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment.from_string((SHIPPED / template).read_text("utf-8")).render(values)


def _best_trials(
    source: LoadedModel,
    dataset: Dataset,
    classes: Sequence[str] | None,
    size: int | None,
    progress: Progress,
) -> tuple[list[PreprocessingTrial], Sequence[str], str]:
    network = source.original
    shapes = accepted_shapes(network, source.shape, (size, size) if size else None)
    if not shapes or (scores := output_of(network, shapes[0])) is None:
        raise InputError("the model runs on no image of a usual size and layout. Give its --size.")
    if isinstance(network, Network) and looks_like_probabilities(scores):
        network.output = "probabilities"
    probabilities = source.softmax or looks_like_probabilities(scores)
    named = classes or classes_in(dataset, scores.shape[1])
    if len(named) != scores.shape[1]:
        raise InputError(f"the model has {scores.shape[1]} outputs; --classes names {len(named)}.")
    # Drawn from the whole set: class folders come one class after another.
    picks = np.random.default_rng(0).permutation(len(dataset.entries))[:PHOTOS]
    dataset.entries = [dataset.entries[pick] for pick in picks]
    if not (photos := [photo.crop(0.3) for photo in dataset.photos(named)]):
        raise dataset.nothing_usable()
    trials = PreprocessingSearch(
        network, photos, None if classes else text_order(len(named))
    ).search(shapes, progress)
    if trials[0].as_text:
        named = [named[int(number)] for number in sorted(map(str, range(len(named))))]
    if len({photo.box for photo in photos}) == 1 and photos[0].box is None:
        trials = [t for t in trials if t.preprocessing.margin == trials[0].preprocessing.margin]
    return trials, named, "probabilities" if probabilities else "logits"


def _loaded(
    model: Path, factory: str | None, allow_code: bool, outputs: Callable[[], int]
) -> tuple[LoadedModel, dict[str, int]]:
    """The model, and the arguments that its factory needs: the number of classes, or none."""
    build = import_callable(factory) if factory else None
    try:
        return load_model_file(model, "logits", build, allow_code), {}
    except InputError:
        takes = inspect.signature(build).parameters if build else {}
        if not (build and (keyword := next((k for k in _CLASS_COUNTS if k in takes), None))):
            raise
    arguments = {keyword: outputs()}
    return load_model_file(model, "logits", partial(build, **arguments), allow_code), arguments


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
    card: Path,
    catalogue: Catalogue,
    data: Path,
    tracks: Path | None,
    out: Path,
    detector: bool = False,
) -> str:
    drives = open_dataset(tracks, "--tracks", "train") if tracks else None
    sign = _sign(catalogue, drives)
    return _render(
        "protocol.yaml.jinja", model=portable_path(card, out), sign=sign and sign.name,
        scenario=sign and harm_of(sign, None), sized=not sign or sign.sized,
        test=portable_path(data, out), tracks=tracks and portable_path(tracks, out),
        one_camera=detector or bool(drives and drives.entries[0].precropped), detector=detector,
    )  # fmt: skip


def _for_card(card: Path, data: Path, out: Path, tracks: Path | None) -> Onboarding:
    _require_free(out / PROTOCOL)
    file = CardFile.read(card)
    catalogue, detector = file.signs_read, file.card.task == "detector"
    if detector:
        _framed_signs(data, catalogue)
    elif next((dataset := Dataset(data)).photos(catalogue.names), None) is None:
        raise dataset.nothing_usable()
    protocol = _protocol(card, catalogue, data, tracks, out, detector)
    out.mkdir(parents=True, exist_ok=True)
    write_atomically(out / PROTOCOL, protocol)
    return Onboarding(card, out / PROTOCOL, [])


def _framed_signs(data: Path, catalogue: Catalogue) -> list[Photo]:
    if not (frames := read_road_frames(data, catalogue.names)).signs:
        raise InputError(f"{data}: none of its {frames.others} boxes is of a class of the model.")
    return frames.signs


def _as_detector(
    model: Path, factory: str | None, allow_code: bool, size: int | None
) -> tuple[DetectorSource, dict[str, int | None]] | None:
    """The model and the heads that can decode it, if it is a detector."""
    try:
        source = load_detector_file(
            model, import_callable(factory) if factory else None, allow_code
        )
    except InputError:  # loading it as a classifier will say what is wrong
        return None
    counts = class_counts(source, size)
    return (source, counts) if counts else None


def _for_detector(
    source: DetectorSource,
    heads: dict[str, int | None],
    model: Path,
    named: Mapping[str, object],
    data: Path,
    out: Path,
    tracks: Path | None,
    classes: CardClasses | None,
    size: int | None,
    progress: Progress,
) -> Onboarding:
    classes = classes or classes_of(source, list(heads.values()))
    classes.require_room(out)
    signs = _framed_signs(data, classes.catalogue)
    trials = detector_trials(source, list(heads), classes.catalogue, signs, size, progress)
    best = require_working(model, trials)
    protocol = _protocol(out / CARD, classes.catalogue, data, tracks, out, detector=True)
    out.mkdir(parents=True, exist_ok=True)
    values = {"values": card_values(best.keys.preprocessing), "classes": classes.write(out)}
    card = _render("detector.yaml.jinja", best=best, tried=len(trials), **values, **named)
    write_atomically(out / CARD, card)
    write_atomically(out / PROTOCOL, protocol)
    draft = None if classes.reference else out / DRAFT
    return Onboarding(out / CARD, out / PROTOCOL, [], draft, trials)


def onboard(
    model: Path,
    data: Path,
    out: Path,
    tracks: Path | None = None,
    factory: str | None = None,
    classes: CardClasses | None = None,
    size: int | None = None,
    allow_code: bool = False,
    progress: Progress = silent,
) -> Onboarding:
    """Write a card, a protocol and perhaps a catalogue into `out`. No file is ever replaced."""
    if existing := _existing_card(model, factory):
        if classes and classes.catalogue.names != CardFile.read(existing).catalogue.names:
            raise InputError(f"{existing} names other classes than --classes does.")
        return _for_card(existing, data, out, tracks)
    _require_free(out / CARD, out / PROTOCOL)
    factory, code = locate(factory, Path()) if factory else (None, [])
    shown = (
        f"{portable_path(code[0], out)}:{factory.rpartition(':')[2]}"
        if factory and code
        else factory
    )
    if found := _as_detector(model, factory, allow_code, size):
        named = {"file": portable_path(model, out), "factory": shown, "allow_code": allow_code}
        return _for_detector(*found, model, named, data, out, tracks, classes, size, progress)
    given, dataset = classes.catalogue.names if classes else None, cache(lambda: Dataset(data))
    source, arguments = _loaded(
        model, factory, allow_code, lambda: len(given or classes_in(dataset()))
    )
    trials, names, output = _best_trials(source, dataset(), given, size, progress)
    best, chance = trials[0], 1 / len(names)
    if best.accuracy < chance + 0.3 * (1 - chance):
        raise InputError(
            f"{model}: no usual preprocessing works; the best of {len(trials)} scores "
            f"{best.accuracy:.1%}. Check the labels, and order the outputs with --classes."
        )
    classes = classes or CardClasses.of_names(names)
    classes.require_room(out)
    protocol = _protocol(out / CARD, classes.catalogue, data, tracks, out)
    out.mkdir(parents=True, exist_ok=True)
    card = _render(
        "card.yaml.jinja", file=portable_path(model, out), factory=shown, arguments=arguments,
        allow_code=allow_code, values=card_values(best.preprocessing), output=output, best=best,
        tried=len(trials), classes=classes.write(out),
    )  # fmt: skip
    write_atomically(out / CARD, card)
    write_atomically(out / PROTOCOL, protocol)
    return Onboarding(
        out / CARD, out / PROTOCOL, trials, None if classes.reference else out / DRAFT
    )
