"""The model card: which file, and how images are prepared for it."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BeforeValidator, Field, model_validator

from physattack.errors import InputError
from physattack.files import digest, file_digest
from physattack.models.assembly import assemble, from_callable
from physattack.models.classifier import Classifier, Origin
from physattack.models.loading import load_model_file, model_files
from physattack.models.networks import Output
from physattack.models.preprocessing import Channels, Layout, Preprocessing, Resize
from physattack.models.smoothed import smoothed
from physattack.models.squeezing import Squeezing
from physattack.models.user_code import code_digest, import_callable
from physattack.protocol.catalogue import (
    MAX_CLASSES,
    catalogue_reference,
    load_catalogue,
    names_a_catalogue,
)
from physattack.protocol.checking import check
from physattack.protocol.documents import read_document
from physattack.protocol.fields import (
    Listed,
    Number,
    Positive,
    Section,
    Version,
    Whole,
    keyword,
    resolve,
)
from physattack.signs.catalogue import Catalogue
from physattack.signs.countries import guessed_catalogue

SHIPPED = Path(__file__).parents[1] / "shipped"
SHIPPED_MODELS = ("reference", "reference-hardened")
_NOT_CARDS = (".onnx", ".pt", ".pt2", ".pth", ".ckpt", ".safetensors")

_SCALAR = re.compile(r"-?\d+(\.\d+)?|true|false", re.I)

Word = keyword()
Side = Annotated[Whole, Field(ge=1, le=2048)]


def _size(value: Any) -> Any:
    sides = value.casefold().replace("×", "x").split("x") if isinstance(value, str) else value
    sides = sides if isinstance(sides, list | tuple) else [sides]
    if len(sides) not in (1, 2):
        raise ValueError("expected N or [H, W]")
    return [sides[0], sides[-1]]


def _classes(value: Any) -> Any:
    if names_a_catalogue(value):
        return str(value)
    if isinstance(value, str | int) and str(value).isdecimal() and int(value) <= MAX_CLASSES:
        value = list(range(int(value)))
    if isinstance(value, dict):
        by_id = {str(key): name for key, name in value.items()}
        if by_id.keys() != set(map(str, range(len(by_id)))):
            raise ValueError(f"its ids must run from 0 to {len(by_id) - 1}")
        value = [by_id[str(number)] for number in range(len(by_id))]
    if not isinstance(value, list | tuple):
        raise ValueError("expected gtsrb, us, coco, a catalogue's YAML file, a list or a count")
    names = [str(name) if isinstance(name, int) else name for name in value]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("expected names. To give a class more keys, write a catalogue")
    if not 2 <= len(names) <= MAX_CLASSES:
        raise ValueError(f"expected 2 to {MAX_CLASSES:,} names")
    return names


def _argument(value: Any) -> Any:
    """Documents are read as text, so that no name turns into a number. An argument should."""
    return yaml.safe_load(value) if isinstance(value, str) and _SCALAR.fullmatch(value) else value


def _drives(value: Any) -> Any:
    return dict.fromkeys(value) if isinstance(value, list) else value


class Training(Section):
    data: str | None = None
    """What it was trained on."""
    credit: str | None = None
    """Who made that data."""
    recipe: Any = None
    """How it was trained."""
    accuracy: Any = None
    """As measured after training."""
    left_out: Any = None
    """Drives kept out of training."""
    skipped: Any = None
    """Files that training could not read."""
    drives: Annotated[dict[str, str | None] | None, BeforeValidator(_drives)] = None
    """The training drives: names, or names with a fingerprint of one frame."""


class ModelInterface(Section):
    """What a model takes and gives, wherever it comes from."""

    size: Annotated[tuple[Side, Side], BeforeValidator(_size)]
    """Size of the model's input: N, or [height, width]."""
    classes: Annotated[str | tuple[str, ...], BeforeValidator(_classes)]
    """`gtsrb`, `us`, `coco` or a catalogue's path; or the names in output order, or a count."""
    layout: Annotated[Layout, Word] = "nchw"
    """Order of the input's axes."""
    channels: Annotated[Channels, keyword(grey="gray", grayscale="gray", greyscale="gray")] = "rgb"
    """The input's colour channels."""
    scale: Positive = 1.0
    """Range of the input before normalisation, 1 or 255. The input is (x·scale − mean) / std."""
    mean: Annotated[tuple[Number, ...], Listed] = (0.0,)
    """Subtracted from the input: one value, or one per channel in the model's own order."""
    std: Annotated[tuple[Positive, ...], Listed] = (1.0,)
    """Divides the input: one value, or one per channel in the model's own order."""
    output: Annotated[Output, keyword(softmax="probabilities")] = "logits"
    """What the scores are."""
    margin: Annotated[Number, Field(ge=0, le=1)] = 0.1
    """Added to each side of a box, as a share of it. From 0.1 up, GTSRB crops are used whole."""
    resize: Annotated[Resize, Word] = "bilinear"
    """`bilinear` and `bicubic` antialias; `bilinear_aliased` is OpenCV's default."""
    jpeg_quality: Annotated[Whole, Field(ge=1, le=100)] | None = None
    """A JPEG round trip that the pipeline applies at the model's size."""
    bit_depth: Annotated[Whole, Field(ge=1, le=8)] | None = None
    """A reduction in bit depth that the pipeline applies."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        channels = 1 if self.channels == "gray" else 3
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, channels):
                raise ValueError(f"{name} has {len(values)} values for {channels} channels")
        name, count = Counter(self.classes).most_common(1)[0]
        if count > 1 and not isinstance(self.classes, str):
            raise ValueError(f"classes lists '{name}' {count} times")
        return self

    def catalogue(self, folder: Path) -> Catalogue:
        """A path is relative to `folder`."""
        if isinstance(self.classes, str):
            return load_catalogue(catalogue_reference(self.classes, folder))
        return guessed_catalogue(self.classes)

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(**self.model_dump(include=set(Preprocessing.__dataclass_fields__)))

    @property
    def squeezing(self) -> Squeezing:
        return Squeezing(self.jpeg_quality, self.bit_depth)


class Card(ModelInterface):
    format_version: Version = 1
    file: Path
    """ONNX, safetensors, a state dict, a Lightning checkpoint, `.pt2` or TorchScript."""
    factory: str | None = None
    """For weights: `path/to/file.py:callable` or `package.module:callable`."""
    factory_arguments: dict[str, Annotated[Any, BeforeValidator(_argument)]] = Field(
        default_factory=dict
    )
    """Keyword arguments for the factory: numbers, true, false or text."""
    allow_code: bool = False
    """Allows `.pt2`, TorchScript and pickled objects, which can run code as they load."""
    scorer: str | None = None
    """An ONNX file or a callable that gives every figure; `file` then gives only gradients."""
    smoothing_sigma: Annotated[Number, Field(gt=0, le=10)] | None = None
    """Makes it the smoothed model: a vote over copies with Gaussian noise of this sigma."""
    smoothing_samples: Annotated[Whole, Field(ge=1, le=100_000)] = 32
    """The copies in one vote."""
    training: Training = Training()


def locate(reference: str, folder: Path) -> tuple[str, list[Path]]:
    """A callable's reference with its file made absolute, and that file."""
    location, _, name = reference.rpartition(":")
    if not location.endswith(".py"):
        return reference, []
    if not (path := resolve(location, folder)).is_file():
        raise InputError(f"{path}: no such file.")
    return f"{path}:{name}", [path]


def card_path(model: str | Path) -> Path:
    if str(model) in SHIPPED_MODELS:
        return SHIPPED / f"{model}.yaml"
    path = Path(model)
    if path.suffix.lower() in _NOT_CARDS:
        raise InputError(
            f"{path} is a model file, not a card. Write its card with "
            f"'physattack init {path} DATA'."
        )
    return path / "model.yaml" if path.is_dir() else path


def model_reference(model: str | Path) -> str:
    """A shipped model's name, or an absolute path."""
    return str(model) if str(model) in SHIPPED_MODELS else str(Path(model).resolve())


@dataclass(frozen=True)
class CardFile:
    """A card with its paths made absolute. `code` lists the Python files that it names."""

    card: Card
    name: str
    file: Path
    factory: str | None
    scorer: str | Path | None
    code: list[Path]
    folder: Path

    @classmethod
    def read(cls, model: str | Path) -> "CardFile":
        path = card_path(model)
        card, scorer = check(read_document(path), Card), None
        factory, code = locate(card.factory, path.parent) if card.factory else (None, [])
        if card.scorer and ":" in Path(card.scorer).name:
            scorer, more = locate(card.scorer, path.parent)
            code = code + more
        name = str(model) if str(model) in SHIPPED_MODELS else f"{path.parent.name}/{path.name}"
        scoring = scorer or (resolve(card.scorer, path.parent) if card.scorer else None)
        return cls(card, name, resolve(card.file, path.parent), factory, scoring, code, path.parent)

    @cached_property
    def catalogue(self) -> Catalogue:
        return self.card.catalogue(self.folder)

    def build(self) -> Callable[[], Any] | None:
        """The factory, with its arguments."""
        if self.factory is None:
            return None
        return partial(import_callable(self.factory), **self.card.factory_arguments)

    def derived(self, **changes: Any) -> str:
        """The YAML of a card like this one, for use in any folder."""
        values = self.card.model_dump(mode="json", exclude_unset=True)
        values |= {
            "file": str(self.file),
            "factory": self.factory,
            "scorer": self.scorer and str(self.scorer),
        }
        if isinstance(self.card.classes, str):
            values["classes"] = catalogue_reference(self.card.classes, self.folder)
        values = {
            k: v for k, v in ({"format_version": 1} | values | changes).items() if v is not None
        }
        return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, width=100)

    def load(self) -> Classifier:
        card, scorer = self.card, None
        source = load_model_file(self.file, card.output, self.build(), card.allow_code)
        files = self.code + model_files(self.file)
        if isinstance(self.scorer, Path):
            scorer = load_model_file(self.scorer, card.output, self.build(), card.allow_code)
            files += model_files(self.scorer)
        elif self.scorer:
            scorer = from_callable(import_callable(self.scorer), card.output)
        sums = [file_digest(file) for file in files]
        sums += [digest(card.factory_arguments)] if card.factory_arguments else []
        sha256 = sums[0] if len(sums) == 1 else digest(sums)
        callables = [name for name in (self.factory, self.scorer) if isinstance(name, str)]
        origin = Origin(self.name, sha256, card.training.drives, code_digest(callables))
        plain = assemble(source, self.catalogue, card.preprocessing, card.squeezing, origin, scorer)
        if card.smoothing_sigma:
            return smoothed(plain, card.smoothing_sigma, card.smoothing_samples)
        return plain


def load_card(model: str | Path) -> Classifier:
    """`model` is a shipped model's name or the path of a card."""
    return CardFile.read(model).load()
