"""A run's deciding rates, counted again from its per-view tables."""

import math
from collections.abc import Callable, Mapping

import pandas as pd

from physattack.driving.trials import share
from physattack.evidence.findings import Finding
from physattack.evidence.pairing import paired_rates, sticker_rates, success_rate
from physattack.evidence.rates import Grade, Rate, rate_of
from physattack.runs.results import Run
from physattack.stages.clean import accuracy

Rates = Mapping[str, Rate]
_SOURCE_GRADES = {"simulated": Grade.SIMULATED, "composited": Grade.COMPOSITED}


def broken_samples(run: Run) -> pd.DataFrame:
    """The digital stage's images under the threat's own goal, and whether each was `broken`."""
    protocol, table = run.protocol, run.table("digital", "samples")
    table = table[(table["goal"] == protocol.threat.goal) & (table["norm"] == "linf")]
    return table.assign(broken=table["distance"] <= protocol.digital.epsilons[-1] + 1e-6)


def _has(run: Run, stage: str, table: str) -> bool:
    return (run.path / stage / f"{table}.parquet").is_file()


def _variant(table: pd.DataFrame, name: str) -> pd.DataFrame:
    return table[table["variant"] == name]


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
    return sticker_rates(run.table("patch", "views"), finding.rates["success"].grade)


def _validate(run: Run, finding: Finding) -> Rates:
    rates: dict[str, Rate] = {}
    for number, source in enumerate(finding.facts["sources"]):
        name, prefix = source["name"], f"{source['name']}_" if number else ""
        grade = _SOURCE_GRADES.get(name, Grade(source["grade"]))
        rates |= sticker_rates(run.table("validate", name), grade, prefix)
    return rates


def _fusion(run: Run, finding: Finding) -> Rates:
    episodes = run.table("fusion", "episodes")
    return {
        "harm": share(_variant(episodes, "sticker"), "harm"),
        "harm_clean": share(_variant(episodes, "none"), "harm"),
    }


def _retest(run: Run, finding: Finding) -> Rates:
    table, grade = run.table("retest", "replay"), finding.rates["replay"].grade
    strongest_new = next(name for name in finding.facts["ranked"] if name != "replay")
    rates = {
        "replay": success_rate(_variant(table, "sticker"), grade),
        "reoptimised": success_rate(_variant(table, strongest_new), grade),
    }
    if _has(run, "retest", "judged"):
        rates |= sticker_rates(run.table("retest", "judged"), finding.rates["success"].grade)
    if _has(run, "retest", "clean"):
        rates["test_clean"] = accuracy(
            run.table("retest", "clean"), finding.rates["test_clean"].grade
        )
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
