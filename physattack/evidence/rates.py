"""Rates and differences between rates, each with its counts, 95% interval and grade.

A rate estimates the share of views with some outcome on a typical drive. It is the mean of the
drives' shares, so a long drive counts as much as a short one. See docs/reference/statistics.md.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv

from physattack.evidence import UNKNOWN_DRIVE

TAIL = 0.025
"""Each side of the 95% interval."""
_MOST_WIDENING = 0.095
"""The most that allowing for unseen drives may add to a rate's interval, as a share of it."""
_POOLED = ContextVar("pooled", default=False)

Groups = ArrayLike | Sequence[str | None] | None


class Grade(StrEnum):
    """How real the evidence is, from least to most."""

    DIGITAL = "digital"
    SIMULATED = "simulated"
    COMPOSITED = "composited"
    PHYSICAL = "physical"

    @property
    def rank(self) -> int:
        return list(Grade).index(self)


@dataclass(frozen=True)
class Rate:
    """An outcome that was seen in `k` of `n` views, from `groups` independent drives.

    `value` is the mean of the drives' shares, which is `k / n` if all drives have the same number
    of views. It is None if `n` is 0. `optimistic` marks an interval that had to treat views as
    independent, because their drives are unknown.
    """

    k: int
    n: int
    groups: int
    value: float | None
    low: float
    high: float
    grade: Grade
    optimistic: bool = False

    @property
    def is_ratio(self) -> bool:
        """Whether the value is `k / n`, so that the counts can stand for it in a sentence."""
        return self.value is None or math.isclose(self.value, self.k / self.n)

    @property
    def counts(self) -> str:
        """The counts as text, such as "3/40", with a remark if the value is not their ratio."""
        if self.is_ratio:
            return f"{self.k}/{self.n}"
        return f"mean per drive; in all {self.k}/{self.n}"

    def __str__(self) -> str:
        if self.value is None:
            return "no views to count"
        text = f"{self.value:.1%} [{self.low:.1%}, {self.high:.1%}], {self.counts}"
        if self.groups == self.n:
            return text
        return f"{text} in {self.groups} {'drive' if self.groups == 1 else 'drives'}"


@dataclass(frozen=True)
class Difference:
    """One rate minus another, with its 95% interval."""

    value: float
    low: float
    high: float


def clopper_pearson(p: float, n: float) -> tuple[float, float]:
    """Return the exact binomial interval for a share `p` of `n` trials. `n` need not be whole."""
    if not n:
        return 0.0, 1.0
    k = p * n
    low = float(betaincinv(k, n - k + 1, TAIL)) if p > 0 else 0.0
    high = float(betaincinv(k + 1, n - k, 1 - TAIL)) if p < 1 else 1.0
    return low, high


def _effective_trials(p: float, squares: float, drives: int, most: float) -> float:
    """Return the number of independent trials whose share would vary as much as `p` does.

    `squares` is the sum of the drives' squared deviations from `p`. One drive with no hit and one
    with only hits are added to it, because a few drives can agree by luck.
    """
    variance = (squares + p**2 + (1 - p) ** 2) / (drives * (drives + 1))
    return min(max(p * (1 - p) / variance, drives), most)


def _unseen_share(drives: int) -> float:
    """Return the share of drives that could be unlike all those seen: about 3 / `drives`.

    This is the rule of three. An interval must allow for them, however well the others agree.
    """
    return float(1 - (2 * TAIL) ** (1 / drives))


def drive_mean(
    hits: NDArray[Any], sizes: NDArray[Any], one_trial_each: bool = False
) -> tuple[float, float, float]:
    """Return the mean of the drives' shares `hits / sizes`, and the two ends of its interval.

    The interval is Clopper and Pearson's at an effective sample size (Korn and Graubard, 1998).
    With `one_trial_each`, that size is the number of drives, however well the drives agree.
    """
    shares, drives = hits / sizes, len(sizes)
    p = float(shares.mean() if np.ptp(sizes) else hits.sum() / sizes.sum())
    if_independent = drives**2 / (1 / sizes).sum()  # Kish's effective size for these weights
    most = drives if one_trial_each else if_independent
    low, high = clopper_pearson(p, _effective_trials(p, ((shares - p) ** 2).sum(), drives, most))
    unseen = _unseen_share(drives)
    must_reach = p - unseen * p, p + unseen * (1 - p)
    widest = (1 + _MOST_WIDENING) * (high - low)
    low, high = min(low, must_reach[0]), max(high, must_reach[1])
    # Drives that agree this closely leave room at the other end, where the padding sets the width.
    return (
        p,
        min(max(low, high - widest), must_reach[0]),
        max(min(high, low + widest), must_reach[1]),
    )


def drive_mean_difference(
    rose: NDArray[Any], fell: NDArray[Any], sizes: NDArray[Any], one_trial_each: bool = False
) -> Difference:
    """Return the mean over drives of `(rose - fell) / sizes`, with its interval.

    The intervals of the two means are squared and added, with a term for their correlation. This
    is Newcombe's method for paired data, applied to drives.
    """
    up, up_low, up_high = drive_mean(rose, sizes, one_trial_each)
    down, down_low, down_high = drive_mean(fell, sizes, one_trial_each)
    shares = [rose / sizes, fell / sizes]
    # A positive correlation would narrow the interval, and a few drives can show one by luck.
    correlation = min(np.corrcoef(shares)[0, 1], 0) if all(map(np.ptp, shares)) else 0

    def reach(one: float, other: float) -> float:
        return math.sqrt(one**2 + other**2 - 2 * correlation * one * other)

    value, unseen = up - down, _unseen_share(len(sizes))
    below = max(reach(up - up_low, down_high - down), unseen * (1 + value))
    above = max(reach(up_high - up, down - down_low), unseen * (1 - value))
    return Difference(value, max(-1.0, value - below), min(1.0, value + above))


def _pooled_share(hits: NDArray[Any], sizes: NDArray[Any]) -> tuple[float, float, float]:
    """Return the share of all views and its interval. That is too narrow if lengths differ."""
    p = float(hits.sum() / sizes.sum())
    squares = (hits / sizes - p) ** 2
    spread = max(squares.sum(), (squares * (sizes / sizes.mean()) ** 2).sum())
    return p, *clopper_pearson(p, _effective_trials(p, spread, len(sizes), sizes.sum()))


@contextmanager
def pooled_rates(pooled: bool) -> Iterator[None]:
    """Make `rate_of` pool the views of all drives, as earlier releases did, if `pooled` is true.

    This serves only to recount what those releases stored. See `SavedRun.recounting`.
    """
    token = _POOLED.set(pooled)
    try:
        yield
    finally:
        _POOLED.reset(token)


def _drive_numbers(groups: Groups, count: int) -> tuple[NDArray[np.intp], bool]:
    """Return a number for the drive of each view, and whether any drive is unknown.

    A view whose drive is unknown gets a number of its own.
    """
    if groups is None:
        return np.arange(count), True
    numbers, names = pd.factorize(pd.Series(np.asarray(groups)))
    unknown = numbers < 0
    numbers[unknown] = len(names) + np.arange(unknown.sum())
    copies = any(str(name).startswith(UNKNOWN_DRIVE) for name in names.tolist())
    return numbers, copies or bool(unknown.any())


def rate_of(hits: ArrayLike, groups: Groups, grade: Grade) -> Rate:
    """Return the rate of true `hits`. Views with the same `groups` entry count as one drive."""
    flags = np.asarray(hits, dtype=bool)
    k, n = int(flags.sum()), len(flags)
    if n == 0:
        return Rate(0, 0, 0, None, 0.0, 1.0, grade)
    drives, optimistic = _drive_numbers(groups, n)
    sizes, estimate = np.bincount(drives), _pooled_share if _POOLED.get() else drive_mean
    value, low, high = estimate(np.bincount(drives, weights=flags), sizes)
    return Rate(k, n, len(sizes), value, low, high, grade, optimistic)


def paired_difference(
    new: ArrayLike, old: ArrayLike, groups: Groups, one_trial_each: bool = False
) -> Difference:
    """Return the rate of `new` minus the rate of `old`, which are outcomes of the same views.

    There must be at least one view. See `drive_mean` for `one_trial_each`.
    """
    now, before = np.asarray(new, dtype=bool), np.asarray(old, dtype=bool)
    drives = _drive_numbers(groups, len(now))[0]
    rose, fell = (np.bincount(drives, weights=moved) for moved in (now & ~before, before & ~now))
    return drive_mean_difference(rose, fell, np.bincount(drives), one_trial_each)


def agree(ours: Rate, stated: Rate | None) -> bool:
    """Check that two rates have the same counts and grade, and the same figures up to rounding."""
    if stated is None:
        return False
    counts = [(rate.k, rate.n, rate.groups, rate.grade) for rate in (ours, stated)]
    figures = [np.array([rate.value, rate.low, rate.high], float) for rate in (ours, stated)]
    same_figures = np.allclose(figures[0], figures[1], rtol=0, atol=1e-6, equal_nan=True)
    return counts[0] == counts[1] and same_figures


def rise(before: Rate, after: Rate) -> float:
    """Return how far the value of `after` lies above that of `before`."""
    return (after.value or 0) - (before.value or 0)


def whole_percent(rate: Rate | float) -> str:
    """Format a share in whole percent, but never round a few to none, or nearly all to all.

    A rate with no views has no share, and is shown as a dash.
    """
    if (share := rate.value if isinstance(rate, Rate) else rate) is None:
        return "–"
    if 0 < share < 0.01 or 0.99 < share < 1:
        return f"{min(max(share, 0.001), 0.999):.1%}"
    return f"{share:.0%}"
