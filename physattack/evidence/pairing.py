"""Paired rates: an attack is credited only with views that were read correctly without it.

A paired table has one row per view, with the columns `group` (its drive, or None), `clean` and
`attacked` (the Outcome without and with the attack) and `hit` (the attack's goal was met). `clean`
is missing for a view that has no partner without the attack.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from operator import attrgetter

import pandas as pd

from physattack.evidence.rates import Grade, Rate, rate_of
from physattack.evidence.verdicts import Bound, Check

_FIT_RESPONSE = "Check the boxes, and give the face of these signs as asset.artwork."
_FULL_DRIVE = 10


class Outcome(StrEnum):
    CORRECT = "correct"
    WRONG = "wrong"
    REJECTED = "rejected"
    MISSED = "missed"


@dataclass(frozen=True)
class Slice:
    """A rate among the views that share one value of one column."""

    by: str
    value: str
    rate: Rate


def success_rate(views: pd.DataFrame, grade: Grade) -> Rate:
    eligible = views[views["clean"] == Outcome.CORRECT]
    return rate_of(eligible["hit"], eligible["group"], grade)


def short_drives_bound(views: pd.DataFrame) -> Bound | None:
    """Return the check that very short drives do not dilute the success of full ones into a pass.

    A tracker that loses a sign cuts one approach into many drives, which would outvote the others.
    Return None unless the views have both short and full drives.
    """
    eligible = views[views["clean"] == Outcome.CORRECT]
    drives = eligible["hit"].astype(float).groupby(eligible["group"]).agg(["mean", "size"])
    weights = drives["size"].clip(upper=_FULL_DRIVE)
    if weights.nunique() < 2:
        return None
    share = float((drives["mean"] * weights).sum() / weights.sum())
    detail = (
        f"With drives of under {_FULL_DRIVE} frames weighted by length, success is {share:.1%}."
    )
    response = "Join the pieces of each approach into one drive."
    return Bound("short_drives_agree", share, detail, response)


def fit_checks(views: pd.DataFrame) -> list[Check]:
    """Return the check that the sign's face could be fitted to most photos, unless it fits all.

    `views` has a row for each photo. It has the column `aligned` if anything was composited.
    """
    if not (lost := int(unfitted(views).sum())):
        return []
    detail = (
        f"The sign's face could not be fitted to {lost} of {len(views)} photos, so the place and "
        "light of what is drawn on them are rough."
    )
    return [Check("faces_fitted", 2 * lost <= len(views), detail, _FIT_RESPONSE)]


def unfitted(views: pd.DataFrame) -> pd.Series:
    """Mark the views that were composited into a photo to which the face could not be fitted."""
    return views["aligned"].eq(False) if "aligned" in views else pd.Series(False, views.index)


def fitted_photos_bound(what: str, rates: Iterable[Rate]) -> Bound:
    """Return the check that the well fitted photos would pass alone. `rates` count only those."""
    rate = max(rates, key=attrgetter("high"))
    detail = f"Where the sign's face could be fitted, {what} is {rate}."
    return Bound("fitted_photos_agree", rate.high, detail, _FIT_RESPONSE)


def fitted_success_bounds(tables: Sequence[pd.DataFrame], grade: Grade) -> list[Bound]:
    """Return the check that unfitted photos dilute the success in none of `tables`, if any are."""
    if not any(unfitted(views).any() for views in tables):
        return []
    rates = (success_rate(views[~unfitted(views)], grade) for views in tables)
    return [fitted_photos_bound("success", rates)]


def paired_rates(views: pd.DataFrame, grade: Grade) -> dict[str, Rate]:
    """Compute the rates of attack success, clean accuracy, and errors under attack by kind.

    `error` counts every view, whether or not it was read correctly without the attack.
    """
    groups, attacked = views["group"], views["attacked"]
    missed = attacked == Outcome.MISSED
    return {
        "success": success_rate(views, grade),
        "clean": clean_rate(views, grade),
        "error": rate_of(attacked != Outcome.CORRECT, groups, grade),
        "wrong": rate_of(attacked == Outcome.WRONG, groups, grade),
        "rejected": rate_of(attacked == Outcome.REJECTED, groups, grade),
    } | ({"missed": rate_of(missed, groups, grade)} if missed.any() else {})


def clean_rate(views: pd.DataFrame, grade: Grade) -> Rate:
    paired = views[views["clean"].notna()]
    return rate_of(paired["clean"] == Outcome.CORRECT, paired["group"], grade)


def slices(
    views: pd.DataFrame,
    columns: Sequence[str],
    grade: Grade,
    rate: Callable[[pd.DataFrame, Grade], Rate] = success_rate,
) -> list[Slice]:
    """Compute `rate` for every value of each of the `columns` that has more than one value."""
    return [
        Slice(column, str(value), rate(part, grade))
        for column in columns
        if column in views and views[column].nunique() > 1
        for value, part in views.groupby(column, observed=True)
    ]


def worst_slices(every: Sequence[Slice]) -> list[Slice]:
    """Return each column's slice with the highest rate. A tie goes to the one with more views."""
    worst: dict[str, Slice] = {}
    for piece in sorted(every, key=lambda piece: (piece.rate.value or 0, piece.rate.n)):
        if piece.rate.n:
            worst[piece.by] = piece
    return [worst[by] for by in dict.fromkeys(piece.by for piece in every) if by in worst]
