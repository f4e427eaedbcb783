"""Finding how a model wants its images, by trying the usual ways on labelled photos."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import get_args

import torch
from torch import Tensor

from physattack.data.image_stacks import stacked, to_bytes
from physattack.data.images import to_tensor
from physattack.data.photos import Photo
from physattack.models.classifier import images_per_pass
from physattack.models.preprocessing import Channels, Layout, Preprocessing, Resize
from physattack.progress import Progress, silent

Scores = Callable[[Tensor], Tensor]
"""From the network's own input to logits."""

SIZES = (32, 48, 64, 30, 28, 40, 96, 112, 128, 224)
MARGINS = (0.1, 0.05, 0.0, 0.2)
_SCREENING = 64
_FINALISTS = 6

# Scale, mean and std, in RGB order.
_VALUES: tuple[tuple[float, tuple[float, ...], tuple[float, ...]], ...] = (
    (1, (0.0,), (1.0,)),
    (255, (0.0,), (1.0,)),
    (1, (0.5,), (0.5,)),
    (1, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet
    (1, (0.3403, 0.3121, 0.3214), (0.2724, 0.2608, 0.2669)),  # GTSRB
    (1, (0.4914, 0.4822, 0.4465), (0.247, 0.243, 0.261)),  # CIFAR-10
    (1, (0.5,), (1.0,)),
    (255, (123.68, 116.779, 103.939), (1.0,)),  # Caffe and Keras's VGG
)


@dataclass(frozen=True)
class PreprocessingTrial:
    """`as_text` means that the outputs follow the class names sorted as text: 0, 1, 10, 11, ..."""

    preprocessing: Preprocessing
    as_text: bool
    correct: int
    count: int
    loss: float

    @property
    def accuracy(self) -> float:
        return self.correct / self.count

    @property
    def merit(self) -> float:
        """Accuracy, with the loss to part near ties: a wrong scale can be right, but oversure.

        A normalisation has to earn its place by more than one image.
        """
        plain = self.preprocessing.mean == (0,)
        return self.accuracy - 0.05 * self.loss - (0 if plain else 1.5 / self.count)


def output_of(network: Scores, preprocessing: Preprocessing) -> Tensor | None:
    """The scores for two grey images, or None if the network will not take that shape."""
    try:
        with torch.no_grad():
            inputs = preprocessing.encode(torch.full((2, 3, *preprocessing.size), 0.5))
            scores: Tensor = network(inputs.contiguous())
    except Exception:  # a wrong shape makes users' code and runtimes raise anything
        return None
    return scores if scores.ndim == 2 and len(scores) == 2 and scores.shape[1] > 1 else None


def accepted_shapes(
    network: Scores, declared: Sequence[int | None], size: tuple[int, int] | None
) -> list[Preprocessing]:
    """The sizes, layouts and channel counts that the network runs on."""
    layouts: tuple[Layout, ...] = ("nchw", "nhwc")
    colours: tuple[Channels, ...] = ("rgb", "gray")

    def among(sizes: Iterable[tuple[int, int]]) -> list[Preprocessing]:
        shapes = (Preprocessing(*shape) for shape in product(sizes, layouts, colours))
        return [shape for shape in shapes if output_of(network, shape) is not None]

    if size:
        return among([size])
    pairs = (declared[2:4], declared[1:3]) if len(declared) == 4 else ()
    stated = [(h, w) for h, w in pairs if h and w and min(h, w) > 3]
    return (
        among(dict.fromkeys(stated))
        or among((side, side) for side in SIZES)
        or among((side, side) for side in range(8, 130) if side not in SIZES)
    )


class PreprocessingSearch:
    """Scores ways of preparing the same labelled photos for one network."""

    def __init__(
        self, network: Scores, photos: Sequence[Photo], text_order: Sequence[int] | None
    ) -> None:
        """`text_order[label]` is that class's output, if the model sorted its folders as text."""
        self._network, self._photos = network, photos
        labels = torch.tensor([photo.label for photo in photos])
        self._labels = {False: labels}
        if text_order is not None:
            self._labels[True] = torch.tensor(text_order)[labels]
        self._fitted: tuple[object, Tensor] | None = None

    def _images(self, way: Preprocessing, count: int) -> Tensor:
        key = (way.size, way.margin, way.resize, count)
        if self._fitted is None or self._fitted[0] != key:
            crops = (to_tensor(p.crop(way.margin).pixels)[None] for p in self._photos[:count])
            self._fitted = (key, stacked((to_bytes(way.fit(crop)) for crop in crops), count))
        return self._fitted[1]

    @torch.no_grad()
    def score(self, way: Preprocessing, count: int | None = None) -> PreprocessingTrial:
        batches = self._images(way, min(count or len(self._photos), len(self._photos))).split(
            images_per_pass(way.size)
        )
        logits = torch.cat([self._network(way.encode(part / 255).contiguous()) for part in batches])
        surprise = -logits.log_softmax(1).nan_to_num(-10).clamp(min=-10)
        trials = []
        for as_text, every in self._labels.items():
            labels = every[: len(logits)]
            loss = float(surprise.gather(1, labels[:, None]).mean())
            correct = int((logits.argmax(1) == labels).sum())
            trials.append(PreprocessingTrial(way, as_text, correct, len(logits), loss))
        return max(trials, key=lambda trial: trial.merit)

    def search(
        self, shapes: Sequence[Preprocessing], progress: Progress = silent
    ) -> list[PreprocessingTrial]:
        """Every way tried, the choice first. Poor ones are dropped after a few photos."""
        ways, screened = [way for shape in shapes for way in _encodings(shape)], []
        for done, way in enumerate(ways, 1):
            screened.append(self.score(way, _SCREENING))
            progress("trying preprocessing", done, len(ways))
        screened.sort(key=lambda trial: -trial.merit)
        finals = [self.score(trial.preprocessing) for trial in screened[:_FINALISTS]]
        best = max(finals, key=lambda trial: trial.merit)
        for field, values in (("margin", MARGINS), ("resize", get_args(Resize))):
            others = [v for v in values if v != getattr(best.preprocessing, field)]
            tried = [self.score(replace(best.preprocessing, **{field: v})) for v in others]
            rival = max(tried, key=lambda trial: trial.merit)
            finals += tried
            # The usual crop and resize stay unless another wins by more than chance would.
            if rival.correct - best.correct > max(2, 0.01 * best.count):
                best = rival
        finals.sort(key=lambda trial: (trial is not best, -trial.merit))
        return finals + screened[_FINALISTS:]


def _encodings(shape: Preprocessing) -> Iterator[Preprocessing]:
    for scale, mean, std in _VALUES:
        if shape.channels == "gray":
            level, spread = (round(sum(values) / len(values), 4) for values in (mean, std))
            yield replace(shape, scale=scale, mean=(level,), std=(spread,))
        else:
            yield replace(shape, channels="rgb", scale=scale, mean=mean, std=std)
            yield replace(shape, channels="bgr", scale=scale, mean=mean[::-1], std=std[::-1])


def text_order(count: int) -> list[int] | None:
    """Each numbered class's place among the numbers sorted as text, where that differs."""
    names = sorted(map(str, range(count)))
    places = {name: place for place, name in enumerate(names)}
    return [places[str(number)] for number in range(count)] if count > 10 else None
