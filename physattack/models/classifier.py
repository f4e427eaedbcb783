"""The model under test: every figure from the original, gradients from a checked copy."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from itertools import islice

import torch
from torch import Tensor, nn

from physattack.data.images import on_grid, to_tensor
from physattack.data.photos import Photo
from physattack.errors import InputError
from physattack.models.arithmetic import flushed_denormals, full_precision
from physattack.models.identity import model_identity
from physattack.models.interception import StraightThrough
from physattack.models.networks import Frozen
from physattack.models.outputs import OutputFormat
from physattack.models.places import Places, at
from physattack.models.preprocessing import Preprocessing
from physattack.models.squeezing import Squeezing
from physattack.signs.catalogue import Catalogue
from physattack.signs.countries import guessed_catalogue

Logits = Callable[..., Tensor]
"""From (N, 3, H, W) RGB in [0, 1] to (N, classes) logits. A detector's takes `places` too."""

_CPU_PIXELS, _GPU_PIXELS = 128 * 32 * 32, 2048 * 32 * 32
_LEAST_IMAGES, _MOST_IMAGES = 16, 1024
_MOST_CPU_PIXELS = _LEAST_IMAGES * 224 * 224
RANDOM_VOTES = 16
MOST_SCORER_GAP = 0.1
"""How far a scorer may stray from the model file: twice what rounding to integers explains."""


def images_per_pass(size: tuple[int, int], device_type: str = "cpu") -> int:
    """Few enough for a CPU's cache, but 16 where that takes no more memory than at 224 px."""
    pixels = size[0] * size[1]
    usual = (_CPU_PIXELS if device_type == "cpu" else _GPU_PIXELS) // pixels
    least = min(_LEAST_IMAGES, _MOST_CPU_PIXELS // pixels)
    return max(1, least, min(_MOST_IMAGES, usual))


@dataclass(frozen=True)
class Traits:
    """What probing found: `random` outputs, and `hard_steps` (sign, rounding) in the copy.

    With a `sigmoid` head, a class's confidence is the sigmoid of its own logit. A `rounded` model
    computes in half precision or in integers. `scorer_gap` is how far a scorer's logits are from
    those of the file that gives the gradients.
    """

    random: bool = False
    hard_steps: bool = False
    notes: tuple[str, ...] = ()
    output: OutputFormat = OutputFormat()  # noqa: RUF009
    sigmoid: bool = False
    rounded: bool = False
    scorer_gap: float | None = None


@dataclass(frozen=True)
class Origin:
    """Which model this is. `training_drives` maps each drive to a fingerprint of one frame.

    `sha256` covers the files that the card names, and `code_sha256` the code that those import.
    """

    name: str = "model"
    sha256: str = ""
    training_drives: Mapping[str, str | None] | None = field(default=None, repr=False)
    code_sha256: str = ""


class Classifier(Frozen):
    """RGB in [0, 1], NCHW, of any size, to logits.

    The values are always the original model's. Where the input needs gradients they come from
    `copy`, which is None for a model that has none to give.

    It is also the sign reader that every stage is written against: `Detector` answers the same
    questions from whole frames.
    """

    _anchor: Tensor

    def __init__(
        self,
        original: nn.Module,
        copy: nn.Module | None,
        classes: Catalogue | Sequence[str],
        preprocessing: Preprocessing,
        squeezing: Squeezing,
        traits: Traits,
        origin: Origin,
    ) -> None:
        super().__init__()
        self.original, self.copy = original, copy
        self.catalogue = classes if isinstance(classes, Catalogue) else guessed_catalogue(classes)
        self.classes = self.catalogue.names
        self.preprocessing, self.squeezing = preprocessing, squeezing
        self.traits, self.origin, self._halvings = traits, origin, 0
        self.register_buffer("_anchor", torch.zeros(()), persistent=False)

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    @property
    def batch(self) -> int:
        """Images per pass. This bounds the memory that the model uses."""
        return max(1, images_per_pass(self.preprocessing.size, self.device.type) >> self._halvings)

    @property
    def missed(self) -> int | None:
        """The class that stands for a sign that is not found, if this reader can miss one."""
        return None

    @property
    def described(self) -> dict[str, object]:
        """How it prepares images and reads scores, for the audit record."""
        output = {"output": self.traits.output.kind}
        return self.preprocessing.described | asdict(self.squeezing) | output

    def places(self, photos: Sequence[Photo]) -> Places | None:
        """Where the views of these photos belong, for a reader of whole frames."""
        return None

    def drawn_places(self, count: int, height_per_width: float = 1.0) -> Places | None:
        """The same for views of a drawn sign."""
        return None

    def without_shortcuts(self) -> "Classifier":
        """This reader, with gradients from just what it is scored on."""
        return self

    def checked_on(self, images: Tensor, places: Places | None) -> "Classifier":
        """This reader, without any shortcut to gradients that misleads on these views."""
        return self

    def confidence(self, logits: Tensor) -> Tensor:
        return (logits.sigmoid() if self.traits.sigmoid else logits.softmax(1)).amax(1)

    def halve_batch(self) -> bool:
        """For when memory has run out. False if it is down to one image already."""
        before, self._halvings = self.batch, self._halvings + 1
        return before > 1

    @property
    def identity(self) -> str | None:
        """The same for the same files and preparation; None for a model given from Python."""
        if not self.origin.sha256:
            return None
        return model_identity(self.origin.sha256, self.classes, self.preprocessing, self.squeezing)

    def _encode(self, images: Tensor, straight_through: bool) -> Tensor:
        fitted = self.preprocessing.fit(images.float())
        return self.preprocessing.encode(self.squeezing.apply(fitted, straight_through))

    def forward(self, images: Tensor) -> Tensor:
        if self.copy is None or not (images.requires_grad and torch.is_grad_enabled()):
            return self.score(images)
        logits = self.differentiable(images, straight_through=False)
        return logits if self.traits.random else self.score(images) + (logits - logits.detach())

    @torch.no_grad()
    def score(self, images: Tensor, places: Places | None = None) -> Tensor:
        """The original model's logits, on the device of `images`."""
        if images.ndim != 4 or images.shape[1] != 3 or not images.is_floating_point():
            raise InputError(
                f"expected float RGB images in [0, 1] of shape (N, 3, H, W), "
                f"found {images.dtype} of shape {tuple(images.shape)}."
            )
        if not len(images):
            return images.new_zeros(0, len(self.classes))
        with full_precision(self.original), flushed_denormals():
            logits = torch.cat([
                self.original(self._encode(batch.to(self.device), False).contiguous())
                for batch in images.split(self.batch)
            ])  # fmt: skip
        if logits.isnan().any() or logits.isposinf().any():
            raise InputError(f"{self.origin.name}: the model's output holds NaN or infinity.")
        return logits.nan_to_num(neginf=-1e4).to(images.device)

    def differentiable(
        self, images: Tensor, straight_through: bool = True, places: Places | None = None
    ) -> Tensor:
        """The copy's logits, for gradients only: never report a figure from these."""
        if self.copy is None:
            raise InputError(f"{self.origin.name} gives no gradients.")
        inputs = self._encode(images, straight_through)
        with StraightThrough() if straight_through and self.traits.hard_steps else nullcontext():
            return self.copy(inputs)

    def prepare(self, photo: Photo) -> Tensor:
        """(3, H, W): a photo cropped and resized for this model, and rounded to 8 bits."""
        pixels = photo.crop(self.preprocessing.margin).pixels
        return on_grid(self.preprocessing.fit(to_tensor(pixels)[None]))[0]

    def batches(self, photos: Iterable[Photo]) -> Iterator[tuple[list[Photo], Tensor, Tensor]]:
        """Photos, their prepared images and their labels, so many as the model takes at once."""
        waiting = iter(photos)
        while batch := list(islice(waiting, self.batch)):
            labels = torch.tensor([photo.label for photo in batch])
            yield batch, torch.stack([self.prepare(photo) for photo in batch]), labels

    def read(self, photos: Iterable[Photo]) -> Iterator[tuple[list[Photo], Tensor, Tensor]]:
        """Photos, their prepared images and the logits that they are judged on, in batches."""
        for batch, images, _ in self.batches(photos):
            yield batch, images, verdict_logits(self, images).cpu()


def mean_logits(logits: Tensor) -> Tensor:
    """(R, N, K) to the logits of the mean probabilities."""
    return logits.log_softmax(-1).logsumexp(0)


def verdict_logits(model: Classifier, images: Tensor, places: Places | None = None) -> Tensor:
    """A random model is judged on its mean probabilities, so one lucky draw is no success."""
    if not model.traits.random:
        return at(model.score, places)(images)
    votes = torch.stack([model.score(images) for _ in range(RANDOM_VOTES)])
    return votes.sigmoid().mean(0).logit(1e-7) if model.traits.sigmoid else mean_logits(votes)


def input_gradient(total: Tensor, inputs: Tensor) -> Tensor:
    """d total / d inputs; zero where the graph between them is cut."""
    if not total.requires_grad:
        return torch.zeros_like(inputs)
    return torch.autograd.grad(total, inputs, allow_unused=True, materialize_grads=True)[0]
