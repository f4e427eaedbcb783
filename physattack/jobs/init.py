"""`init`: from a model file and labelled data to a commented card and protocol."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jinja2 import Environment, StrictUndefined

from physattack.data.classes import GTSRB_CLASSES, canonical, find_class, speed_limit_kmh
from physattack.data.datasets import Dataset
from physattack.data.layouts import LabelledFile
from physattack.data.text import decode_text, read_limited
from physattack.errors import InputError
from physattack.files import write_atomically
from physattack.models.assembly import LoadedModel, looks_like_probabilities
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
from physattack.progress import Progress, silent
from physattack.protocol.card import SHIPPED, locate
from physattack.signs.faces import FACES

CARD, PROTOCOL = "model.yaml", "protocol.yaml"
PHOTOS = 600


@dataclass(frozen=True)
class Onboarding:
    """`trials` holds every way of preparing images that was tried, the chosen one first."""

    card: Path
    protocol: Path
    trials: list[PreprocessingTrial]


def read_class_names(text: str) -> list[str]:
    """'gtsrb', names with commas between them, or a file with one name a line."""
    if text.casefold() == "gtsrb":
        return list(GTSRB_CLASSES)
    if "," in text and not os.path.isfile(text):  # noqa: PTH113  (a long list is no valid path)
        return [name.strip() for name in text.split(",")]
    lines = decode_text(read_limited(Path(text), 2**22)).splitlines()
    return [line.strip() for line in lines if line.strip()]


def _class_names(entries: Sequence[LabelledFile], outputs: int, data: Path) -> list[str]:
    labels = sorted({entry.label for entry in entries})
    numbered = all(label.isdecimal() and int(label) < outputs for label in labels)
    known = all(find_class(label, GTSRB_CLASSES) is not None for label in labels)
    if outputs == len(GTSRB_CLASSES) and known and (numbered or len(labels) < outputs):
        return list(GTSRB_CLASSES)
    if numbered and not entries[0].gtsrb:
        return [str(number) for number in range(outputs)]
    if len(labels) != outputs:
        raise InputError(
            f"the model has {outputs} outputs and {data} has {len(labels)} classes. "
            "Name the outputs, in order, with --classes."
        )
    if entries[0].gtsrb and known:
        return [GTSRB_CLASSES[number] for number in sorted(map(int, labels))]
    return sorted(labels, key=int) if all(map(str.isdecimal, labels)) else labels


def _relative(path: Path, folder: Path) -> str:
    """Relative where the two may be moved together, and absolute otherwise."""
    relative = Path(os.path.relpath(path.resolve(), folder.resolve()))
    return (relative if relative.parts.count("..") <= 2 else path.resolve()).as_posix()


def _sign(classes: Sequence[str]) -> tuple[str | None, str | None]:
    """A class that has a drawn face, and the harm that goes with it."""
    names = ["stop", "speed_limit_30", *FACES]
    sign = next((name for name in names if find_class(name, classes) is not None), None)
    speeding = "speeding" if speed_limit_kmh(sign or "") else None
    return sign, "missed_stop" if canonical(sign or "") == "stop" else speeding


def _render(template: str, **values: object) -> str:
    environment = Environment(
        undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True, autoescape=False
    )
    environment.filters["quoted"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment.from_string((SHIPPED / template).read_text("utf-8")).render(values)


def _best_trials(
    source: LoadedModel,
    dataset: Dataset,
    classes: list[str] | None,
    size: int | None,
    progress: Progress,
) -> tuple[list[PreprocessingTrial], list[str], str]:
    network = source.original
    shapes = accepted_shapes(network, source.shape, (size, size) if size else None)
    if not shapes or (scores := output_of(network, shapes[0])) is None:
        raise InputError("the model runs on no image of a usual size and layout. Give its --size.")
    if isinstance(network, Network) and looks_like_probabilities(scores):
        network.output = "probabilities"
    probabilities = source.softmax or looks_like_probabilities(scores)
    named = classes or _class_names(dataset.entries, scores.shape[1], dataset.path)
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


def onboard(
    model: Path,
    data: Path,
    out: Path,
    tracks: Path | None = None,
    factory: str | None = None,
    classes: list[str] | None = None,
    size: int | None = None,
    allow_code: bool = False,
    progress: Progress = silent,
) -> Onboarding:
    """Write `model.yaml` and `protocol.yaml` into `out`. Files already there are never replaced."""
    if taken := [str(out / name) for name in (CARD, PROTOCOL) if (out / name).exists()]:
        raise InputError(f"{taken[0]} exists already. Move it, or choose another --out.")
    factory, code = locate(factory, Path()) if factory else (None, [])
    source, dataset = load_model_file(model, "logits", factory, allow_code), Dataset(data)
    one_camera = bool(tracks and Dataset(tracks, "train").entries[0].gtsrb)
    trials, names, output = _best_trials(source, dataset, classes, size, progress)
    best, chance = trials[0], 1 / len(names)
    if best.accuracy < chance + 0.3 * (1 - chance):
        raise InputError(
            f"{model}: no usual preprocessing works; the best of {len(trials)} scores "
            f"{best.accuracy:.1%}. Check the labels, and order the outputs with --classes."
        )
    if factory and code:
        factory = f"{_relative(code[0], out)}:{factory.rpartition(':')[2]}"
    sign, scenario = _sign(names)
    card = _render(
        "card.yaml.jinja", file=_relative(model, out), factory=factory, allow_code=allow_code,
        values=card_values(best.preprocessing), output=output, best=best, tried=len(trials),
        classes=None if tuple(names) == GTSRB_CLASSES else names,
    )  # fmt: skip
    protocol = _render(
        "protocol.yaml.jinja", sign=sign, scenario=scenario, test=_relative(data, out),
        tracks=_relative(tracks, out) if tracks else None, one_camera=one_camera,
    )  # fmt: skip
    out.mkdir(parents=True, exist_ok=True)
    write_atomically(out / CARD, card)
    write_atomically(out / PROTOCOL, protocol)
    return Onboarding(out / CARD, out / PROTOCOL, trials)
