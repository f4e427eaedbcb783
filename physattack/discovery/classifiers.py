"""Finding how a model wants its images, by trying the usual ways on labelled photos."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import torch
from scipy.stats import binomtest
from torch import Tensor

from physattack.data.codecs.image_stacks import stacked, to_bytes
from physattack.data.codecs.images import on_grid, to_tensor
from physattack.data.photos import Photo
from physattack.discovery.usual_preprocessing import (
    encodings,
    equalisations,
    fittings,
    margins,
    resizes,
)
from physattack.preprocessing.colours import Channels
from physattack.preprocessing.steps import Layout, Preprocessing
from physattack.progress import Progress, counted, silent
from physattack.readers.examples import Examples
from physattack.readers.reader import images_per_pass

Scores = Callable[[Tensor], Tensor]
"""From the network's own input to logits."""

SIZES = (32, 48, 64, 30, 28, 40, 96, 112, 128, 224)
_SCREENING = 64
_FINALISTS, _MOST_FINALISTS = 6, 16
_PLAINEST = 3
_LEAST_LOSS = 0.05
_OVERSURE_LOGITS = 100.0
"""A lead that no trained model has on its own inputs. Inputs 255 times too large give it."""


@dataclass(frozen=True)
class PreprocessingTrial:
    """`as_text` means that the outputs follow the class names sorted as text: 0, 1, 10, 11, ...

    `right` marks each image that was read correctly.
    """

    preprocessing: Preprocessing
    as_text: bool
    right: Tensor = field(compare=False, repr=False)
    loss: float
    oversure: bool

    @property
    def correct(self) -> int:
        return int(self.right.sum())

    @property
    def count(self) -> int:
        return len(self.right)

    @property
    def accuracy(self) -> float:
        return self.correct / self.count

    @property
    def merit(self) -> float:
        """Accuracy, with the loss to part near ties.

        A normalisation has to earn its place by more than one image.
        """
        plain = self.preprocessing.mean == (0,)
        loss = max(self.loss, _LEAST_LOSS)
        return self.accuracy - 0.05 * loss - (0 if plain else 1.5 / self.count)

    def beats(self, other: "PreprocessingTrial") -> bool:
        """By McNemar's exact test at 5%, one-sided, on the images that both were tried on."""
        ours, theirs = self.right[: other.count], other.right[: self.count]
        wins, losses = int((ours & ~theirs).sum()), int((theirs & ~ours).sum())
        return wins > losses and binomtest(wins, wins + losses, alternative="greater").pvalue < 0.05


def undecided(trials: Sequence[PreprocessingTrial]) -> list[PreprocessingTrial]:
    """The first trial, and those of other input values that the images cannot tell from it."""
    best, fitted = trials[0], trials[0].preprocessing.fitting_only()
    rivals = [t for t in trials[1:] if t.preprocessing.fitting_only() == fitted]
    return [
        best,
        *(t for t in rivals if not best.beats(t) and t.preprocessing != best.preprocessing),
    ]


def accepted_shapes(
    runs: Callable[[Preprocessing], bool],
    declared: Sequence[int | None],
    size: tuple[int, int] | None,
) -> list[Preprocessing]:
    """The sizes, layouts and channel counts that the network `runs` on."""
    layouts: tuple[Layout, ...] = ("nchw", "nhwc")
    colours: tuple[Channels, ...] = ("rgb", "gray")

    def among(sizes: Iterable[tuple[int, int]]) -> list[Preprocessing]:
        return list(filter(runs, (Preprocessing(*s) for s in product(sizes, layouts, colours))))

    if size:
        return among([size])
    pairs = (declared[2:4], declared[1:3]) if len(declared) == 4 else ()
    stated = [(h, w) for h, w in pairs if h and w and min(h, w) > 3]
    return (
        among(dict.fromkeys(stated))
        or among((side, side) for side in SIZES)
        or among((side, side) for side in range(8, 130) if side not in SIZES)
    )


def grey_input(way: Preprocessing) -> Tensor:
    return way.encode(torch.full((1, 3, *way.size), 0.5)).contiguous()


@torch.no_grad()
def gives_scores(network: Scores, classes: int, way: Preprocessing) -> bool:
    try:
        return network(grey_input(way)).shape == (1, classes)
    except Exception:  # a wrong shape makes users' code and runtimes raise anything
        return False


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
        key = (way.fitting_only(), count)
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
        oversure = bool(-logits.topk(2).values.diff().median() > _OVERSURE_LOGITS)
        trials = []
        for as_text, every in self._labels.items():
            labels = every[: len(logits)]
            loss = float(surprise.gather(1, labels[:, None]).mean())
            trials.append(
                PreprocessingTrial(way, as_text, logits.argmax(1) == labels, loss, oversure)
            )
        return max(trials, key=lambda trial: trial.merit)

    def refined(
        self, best: PreprocessingTrial, others: Iterable[Preprocessing]
    ) -> list[PreprocessingTrial]:
        """The winner first. `best` stays unless another wins by more than chance would."""
        tried = [self.score(way) for way in others if way != best.preprocessing]
        rival = max(tried, key=lambda trial: trial.merit, default=best)
        if rival.correct - best.correct > max(2, 0.01 * best.count):
            return [rival, best, *(trial for trial in tried if trial is not rival)]
        return [best, *tried]

    def _screened(
        self, shapes: Sequence[Preprocessing], progress: Progress
    ) -> list[PreprocessingTrial]:
        """On a few photos, the best first. An equalisation has to beat every way without one."""
        ways = [way for shape in shapes for way in encodings(shape)]
        plain = [
            self.score(way, _SCREENING)
            for way in counted(ways, "trying preprocessing", len(ways), progress)
        ]
        plain.sort(key=lambda trial: -trial.merit)
        likely = [trial.preprocessing for trial in plain[:_PLAINEST]]
        shape = next(s for s in shapes if (s.size, s.layout) == (likely[0].size, likely[0].layout))
        starts = dict.fromkeys([*likely, *list(encodings(shape))[:_PLAINEST]])
        equalised = [self.score(way, _SCREENING) for own in starts for way in equalisations(own)]
        better = [trial for trial in equalised if trial.correct > plain[0].correct]
        return sorted(plain + better, key=lambda trial: -trial.merit)

    def search(
        self, shapes: Sequence[Preprocessing], progress: Progress = silent
    ) -> list[PreprocessingTrial]:
        """Every way tried, the choice first. Poor ones are dropped after a few photos."""
        screened = self._screened(shapes, progress)
        close = [t for i, t in enumerate(screened) if i < _FINALISTS or not screened[0].beats(t)]
        unequalised = next(t for t in screened if t.preprocessing.equalisation is None)
        finalists = dict.fromkeys(t.preprocessing for t in (*close[:_MOST_FINALISTS], unequalised))
        finals = sorted(map(self.score, finalists), key=lambda trial: -trial.merit)
        tied = [trial for trial in finals if not finals[0].beats(trial)]
        best = min(tied, key=lambda t: (t.oversure, t.preprocessing.equalisation is not None))
        for others in (margins, resizes, fittings):
            best, *rest = self.refined(best, others(best.preprocessing))
            finals += [trial for trial in (best, *rest) if trial not in finals]
        finals.sort(key=lambda trial: (trial is not best, -trial.merit))
        return finals + [trial for trial in screened if trial.preprocessing not in finalists]


def nearest_to_examples(
    network: Scores, shapes: Sequence[Preprocessing], examples: Examples, sigmoid: bool
) -> dict[Preprocessing, float]:
    """Each way tried, with its mean gap to the examples' scores, the nearest first."""
    crops = [to_tensor(photo.pixels)[None] for photo in examples.photos]
    gaps: dict[Preprocessing, float] = {}

    @torch.no_grad()
    def gap(way: Preprocessing) -> float:
        if way not in gaps:
            images = on_grid(torch.cat([way.fit(crop) for crop in crops]))
            batches = images.split(images_per_pass(way.size))
            logits = torch.cat([network(way.encode(batch).contiguous()) for batch in batches])
            gaps[way] = float(examples.gaps(logits, sigmoid).mean())
        return gaps[way]

    def every_encoding(way: Preprocessing) -> list[Preprocessing]:
        plain = encodings(replace(way, equalisation=None))
        return [own for encoded in plain for own in (encoded, *equalisations(encoded))]

    best = min((way for shape in shapes for way in encodings(shape)), key=gap)
    for others in (resizes, fittings, every_encoding) * 2:
        best = min([best, *others(best)], key=gap)
    return dict(sorted(gaps.items(), key=lambda item: item[1]))


def text_order(count: int) -> list[int] | None:
    """Each numbered class's place among the numbers sorted as text, where that differs."""
    names = sorted(map(str, range(count)))
    places = {name: place for place, name in enumerate(names)}
    return [places[str(number)] for number in range(count)] if count > 10 else None
