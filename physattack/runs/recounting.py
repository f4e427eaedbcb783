"""A run's deciding rates, counted again from its per-view tables."""

import math
from collections.abc import Callable, Mapping

import pandas as pd

from physattack.driving.experiments import share
from physattack.evidence.findings import Finding
from physattack.evidence.pairing import paired_rates, success_rate
from physattack.evidence.rates import Grade, Rate, rate_of
from physattack.evidence.views import Variant
from physattack.runs.results import Run
from physattack.stages.retest import RetestFacts
from physattack.study.test_set import accuracy

Rates = Mapping[str, Rate]
_SOURCE_GRADES = {"simulated": Grade.SIMULATED, "composited": Grade.COMPOSITED}


def broken_samples(run: Run) -> pd.DataFrame:
    """The digital stage's images under the threat's own goal, and whether each was `broken`."""
    protocol, table = run.protocol, run.table("digital", "samples")
    table = table[(table["goal"] == protocol.threat.goal) & (table["norm"] == "linf")]
    return table.assign(broken=table["distance"] <= protocol.digital.epsilons[-1] + 1e-6)


def _has(run: Run, stage: str, table: str) -> bool:
    return (run.path / stage / f"{table}.parquet").is_file()


def _asset(run: Run, finding: Finding) -> Rates:
    grade = Grade.DIGITAL if run.protocol.data.test else Grade.SIMULATED
    return {"clean": accuracy(run.table("asset", "clean"), grade)}


def _digital(run: Run, finding: Finding) -> Rates:
    eligible = (samples := broken_samples(run))[samples["eligible"]]
    rates = {"success": rate_of(eligible["broken"], eligible["group"], Grade.DIGITAL)}
    if _has(run, "digital", "views"):
        rates["error"] = paired_rates(run.table("digital", "views"), Grade.DIGITAL)["error"]
    return rates


def _transforms(run: Run, finding: Finding) -> Rates:
    table = run.table("transforms", "views")
    attacks = table[table["factor"] == "all"].groupby("attack", sort=False)
    every = (paired_rates(views, Grade.SIMULATED) for _, views in attacks)
    return max(every, key=lambda rates: rates["success"].k)


def _patch(run: Run, finding: Finding) -> Rates:
    return run.views("patch", "views").rates(finding.rates["success"].grade)


def _validate(run: Run, finding: Finding) -> Rates:
    rates: dict[str, Rate] = {}
    for number, source in enumerate(run.view_sets):
        grade = _SOURCE_GRADES.get(source.name, source.grade)
        rates |= run.views("validate", source.name).rates(grade, f"{source.name}_" * (number > 0))
    return rates


def _fusion(run: Run, finding: Finding) -> Rates:
    episodes = run.table("fusion", "episodes").groupby("variant")
    return {
        "harm": share(episodes.get_group(Variant.STICKER), "harm"),
        "harm_clean": share(episodes.get_group(Variant.NONE), "harm"),
    }


def _retest(run: Run, finding: Finding) -> Rates:
    table, grade = run.views("retest", "replay"), finding.rates["replay"].grade
    strongest_new = next(v for v in RetestFacts.of(finding).ranked if v is not Variant.REPLAY)
    rates = {
        "replay": success_rate(table.of(Variant.STICKER), grade),
        "reoptimised": success_rate(table.of(strongest_new), grade),
    }
    if _has(run, "retest", "judged"):
        rates |= run.views("retest", "judged").rates(finding.rates["success"].grade)
    if _has(run, "retest", "clean"):
        test_grade = finding.rates["test_clean"].grade
        rates["test_clean"] = accuracy(run.table("retest", "clean"), test_grade)
    return rates


_COUNTERS: dict[str, Callable[[Run, Finding], Rates]] = {
    "asset": _asset,
    "digital": _digital,
    "transforms": _transforms,
    "patch": _patch,
    "validate": _validate,
    "fusion": _fusion,
    "retest": _retest,
}


def _agree(ours: Rate, stated: Rate | None) -> bool:
    if stated is None:
        return False
    counts = [(rate.k, rate.n, rate.groups, rate.value, rate.grade) for rate in (ours, stated)]
    ends = ((ours.low, stated.low), (ours.high, stated.high))
    return counts[0] == counts[1] and all(math.isclose(*pair, abs_tol=1e-6) for pair in ends)


def miscounts(run: Run, stage: str) -> list[str]:
    """Each rate of the summary that the stage's tables do not bear out."""
    if (finding := run.findings[stage]).deciding is None:
        return []
    return [
        f"{name} is {rate} in the tables"
        for name, rate in _COUNTERS[stage](run, finding).items()
        if not _agree(rate, finding.rates.get(name))
    ]
