"""Paired differences between two models, on the same views, over one seed or several."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import t as student

from physattack.driving.trials import share
from physattack.errors import InputError
from physattack.evidence.pairing import Outcome
from physattack.evidence.rates import TAIL, Grade, difference, rate_of
from physattack.runs.fairness import require_comparable
from physattack.runs.results import Run

Flags = dict[str, tuple[pd.DataFrame, Grade]]
"""Per measure, a row per view: its `group`, its `flag`, and whether it `counts`."""


@dataclass(frozen=True)
class Change:
    """`value` is `new` less `old`, and lies between `low` and `high` with 95% confidence."""

    measure: str
    old: float
    new: float
    value: float
    low: float
    high: float
    groups: int
    seeds: int
    grade: Grade | None

    @property
    def reading(self) -> str:
        return "higher" if self.low > 0 else "lower" if self.high < 0 else "no difference shown"


def _flags(table: pd.DataFrame, flag: pd.Series, counts: pd.Series | bool = True) -> pd.DataFrame:
    values = {"group": table["group"], "flag": flag, "counts": counts}
    return pd.DataFrame(values).reset_index(drop=True)


def _digital(run: Run) -> Flags:
    protocol, table = run.summary["protocol"], run.table("digital", "samples")
    table = table[(table["goal"] == protocol["threat"]["goal"]) & (table["norm"] == "linf")]
    broken = table["distance"] <= protocol["digital"]["epsilons"][-1] + 1e-6
    return {
        "digital success": (_flags(table, broken, table["eligible"]), Grade.DIGITAL),
        "digital error": (_flags(table, broken | ~table["eligible"]), Grade.DIGITAL),
    }


def _sticker(run: Run, other: Run) -> Flags:
    """On the most real views that both had. Two prints are never photographed alike."""
    theirs = {source["name"] for source in other.findings["validate"].facts["sources"]}
    for source in run.findings["validate"].facts["sources"]:
        if source["name"] == "captured" or source["name"] not in theirs:
            continue
        tables = (r.table("validate", source["name"]) for r in (run, other))
        ours, same = (table[table["variant"] == "sticker"] for table in tables)
        if ours["file"].tolist() == same["file"].tolist():
            clean, grade = ours["clean"] == Outcome.CORRECT, Grade(source["grade"])
            return {
                "clean held-out": (_flags(ours, clean), grade),
                "sticker success": (_flags(ours, ours["hit"], clean), grade),
                "sticker error": (_flags(ours, ours["attacked"] != Outcome.CORRECT), grade),
            }
    return {}


def _harm(run: Run, other: Run) -> Flags:
    tables = (r.table("fusion", "episodes") for r in (run, other))
    ours, same = (table[table["variant"] == "sticker"] for table in tables)
    systems = [r.summary["protocol"]["fusion"] | {"our_defaults": None} for r in (run, other)]
    if systems[0] != systems[1] or ours["drive"].tolist() != same["drive"].tolist():
        return {}
    return {"harm": (_flags(ours, ours["harm"]), Grade.SIMULATED)}


def _measured(run: Run, other: Run) -> Flags:
    both = [n for n in run.findings if run.findings[n].deciding and other.findings[n].deciding]
    clean, grade = run.table("asset", "clean"), run.findings["asset"].rates["clean"].grade
    found = {"accuracy": (_flags(clean, clean["outcome"] == Outcome.CORRECT), grade)}
    found |= _digital(run) if "digital" in both else {}
    found |= _sticker(run, other) if "validate" in both else {}
    return found | (_harm(run, other) if "fusion" in both else {})


def _change(
    measure: str, pairs: list[tuple[pd.DataFrame, pd.DataFrame]], grade: Grade, same: bool
) -> Change | None:
    """The share of views that rose, less the share that fell; then the spread between seeds."""
    views = pd.concat(
        old.assign(seed=seed, new=new["flag"])[old["counts"] & new["counts"]].rename_axis("view")
        for seed, (old, new) in enumerate(pairs)
    ).reset_index()
    # One picture under several seeds is still one picture.
    views["group"] = views["group"].astype(object).fillna(views["view"].map("view {}".format))
    views = views.assign(rose=views["new"] & ~views["flag"], fell=views["flag"] & ~views["new"])
    rose, fell = (
        share(views, way) if measure == "harm" else rate_of(views[way], views["group"], grade)
        for way in ("rose", "fell")
    )
    if (found := difference(rose, fell)) is None:
        return None
    by_seed = (views["rose"].astype(int) - views["fell"]).groupby(views["seed"]).mean()
    seeds, value = len(by_seed), found["value"]
    wobble = student.isf(TAIL, seeds - 1) * by_seed.sem() if seeds > 1 else 0.0
    reach = [np.hypot(found[end] - value, wobble) for end in ("low", "high")]
    if same and not rose.k and not fell.k:
        reach = [0.0, 0.0]  # the same model, read alike, differs on no view at all
    return Change(
        measure, float(views["flag"].mean()), float(views["new"].mean()), value,
        max(-1.0, float(value - reach[0])), min(1.0, float(value + reach[1])),
        rose.groups, seeds, grade,
    )  # fmt: skip


def _latency(pairs: Sequence[tuple[Run, Run]], same: bool) -> Change:
    """From deciles. The two were timed at different moments, so this is only a guide."""
    old, new = np.mean(
        [[run.summary["audit"]["latency_ms"] for run in pair] for pair in pairs], 0
    ).tolist()
    value, low, high = new[1] - old[1], new[0] - old[2], new[2] - old[0]
    low, high = (min(low, 0), max(high, 0)) if same else (low, high)
    return Change("latency_ms", old[1], new[1], value, low, high, 0, len(pairs), None)


def changes(pairs: Sequence[tuple[Run, Run]]) -> list[Change]:
    """`pairs` holds the old and the new run for each seed."""
    ids = {run.summary["audit"]["model"]["identity"] for pair in pairs for run in pair}
    same, found = len(ids) == 1 and None not in ids, []
    measured = [(_measured(old, new), _measured(new, old)) for old, new in pairs]
    for measure, (_, grade) in measured[0][0].items():
        tables = [(old[measure][0], new[measure][0]) for old, new in measured if measure in old]
        found.append(_change(measure, tables, grade, same))
    return [*filter(None, found), _latency(pairs, same)]


def paired_by_seed(runs: Sequence[Run]) -> list[tuple[Run, Run]]:
    """The first half are the old model's and the rest the new one's, in any order of seeds."""
    if len(runs) < 2 or len(runs) % 2:
        raise InputError("compare takes the old model's runs, then as many of the new one's.")
    for run in runs[1:]:
        require_comparable(runs[0], run.summary)
    if len({run.summary["audit"]["sign_off"] for run in runs}) > 1:
        raise InputError("a sign-off was judged on the sealed split, and the other runs were not.")
    halves = [
        sorted(half, key=lambda run: run.summary["audit"]["seed"])
        for half in (runs[: len(runs) // 2], runs[len(runs) // 2 :])
    ]
    for half in halves:
        audits = [run.summary["audit"] for run in half]
        if len({a["model"]["identity"] for a in audits}) > 1 or len(
            {a["seed"] for a in audits}
        ) < len(half):
            names = ", ".join(str(run.path) for run in half)
            raise InputError(f"{names} must be runs of one model, each with another seed.")
    return list(zip(*halves, strict=True))
