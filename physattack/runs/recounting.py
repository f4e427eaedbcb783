"""A run's deciding rates, counted again from its per-view tables."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import pandas as pd

from physattack.driving.experiments import share
from physattack.evidence.findings import Finding
from physattack.evidence.pairing import paired_rates, success_rate
from physattack.evidence.print_sweep import (
    PrintPoint,
    least_favourable,
    least_favourable_rates,
    print_points,
)
from physattack.evidence.rates import Grade, Rate, rate_of
from physattack.evidence.views import Variant
from physattack.runs.results import Run
from physattack.stages.fusion.print_harm import HARM_SWEEP, least_favourable_harm
from physattack.stages.retest import JUDGED_SWEEP, RetestFacts
from physattack.stages.validate.facts import ViewSetFacts
from physattack.stages.validate.print_sweep import sweep_name
from physattack.stages.wear.cases import RANDOM, WORST, WearFacts, deciding_rates, views_of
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
    grade = (
        Grade.DIGITAL
        if run.protocol.data.test or run.audit.used.get("data.frames")
        else Grade.SIMULATED
    )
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


def _sweeps(run: Run) -> Iterator[tuple[ViewSetFacts, list[PrintPoint]]]:
    for source in run.view_sets:
        if source.print_sweep or _has(run, "validate", sweep_name(source.name)):
            sweep = run.views("validate", sweep_name(source.name))
            yield source, print_points(sweep.rows, _SOURCE_GRADES.get(source.name, source.grade))


def _validate(run: Run, finding: Finding) -> Rates:
    rates: dict[str, Rate] = {}
    for number, source in enumerate(run.view_sets):
        grade = _SOURCE_GRADES.get(source.name, source.grade)
        rates |= run.views("validate", source.name).rates(grade, f"{source.name}_" * (number > 0))
    if rates["success"].grade is not Grade.PHYSICAL and (swept := next(_sweeps(run), None)):
        rates |= least_favourable_rates(swept[1])
    return rates


def _fusion(run: Run, finding: Finding) -> Rates:
    episodes = run.table("fusion", "episodes").groupby("variant")
    rates = {
        "harm": share(episodes.get_group(Variant.STICKER), "harm"),
        "harm_clean": share(episodes.get_group(Variant.NONE), "harm"),
    }
    if least_favourable("harm") in finding.rates or _has(run, "fusion", HARM_SWEEP):
        rates |= least_favourable_harm(run.table("fusion", HARM_SWEEP))
    return rates


def _wear(run: Run, finding: Finding) -> Rates:
    facts, grade = WearFacts.of(finding), finding.rates["success"].grade
    return deciding_rates(
        run.table("wear", "views"), facts.cases[facts.deciding], facts.placement, grade
    )


def _retest(run: Run, finding: Finding) -> Rates:
    table, grade = run.views("retest", "replay"), finding.rates["replay"].grade
    strongest_new = next(v for v in RetestFacts.of(finding).ranked if v is not Variant.REPLAY)
    rates = {
        "replay": success_rate(table.of(Variant.STICKER), grade),
        "reoptimised": success_rate(table.of(strongest_new), grade),
    }
    if _has(run, "retest", "judged"):
        rates |= run.views("retest", "judged").rates(finding.rates["success"].grade)
    if least_favourable("success") in finding.rates or _has(run, "retest", JUDGED_SWEEP):
        rates |= least_favourable_rates(print_points(run.views("retest", JUDGED_SWEEP).rows, grade))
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
    "wear": _wear,
    "retest": _retest,
}


def _agree(ours: Rate, stated: Rate | None) -> bool:
    if stated is None:
        return False
    counts = [(rate.k, rate.n, rate.groups, rate.value, rate.grade) for rate in (ours, stated)]
    ends = ((ours.low, stated.low), (ours.high, stated.high))
    return counts[0] == counts[1] and all(math.isclose(*pair, abs_tol=1e-6) for pair in ends)


def _same_point(ours: PrintPoint, stated: PrintPoint) -> bool:
    same_place = replace(ours, success=stated.success, error=stated.error) == stated
    return same_place and _agree(ours.success, stated.success) and _agree(ours.error, stated.error)


def _sweep_miscounts(run: Run) -> list[str]:
    return [
        f"the print sweep on the {source.name} views has other figures in the tables"
        for source, points in _sweeps(run)
        if len(points) != len(source.print_sweep)
        or not all(map(_same_point, points, source.print_sweep))
    ]


def _wear_miscounts(run: Run) -> list[str]:
    table, found = run.table("wear", "views"), []
    for case in WearFacts.of(run.findings["wear"]).cases:
        stated = {RANDOM: case.random} | ({WORST: case.worst.success} if case.worst else {})
        for placement, rate in stated.items():
            ours = success_rate(views_of(table, case.kind, case.coverage, placement), rate.grade)
            if not _agree(ours, rate):
                found.append(f"{case.kind} at {placement} placement is {ours} in the tables")
    return found


def miscounts(run: Run, stage: str) -> list[str]:
    """Each rate of the summary that the stage's tables do not bear out."""
    if (finding := run.findings[stage]).deciding is None:
        return []
    found = [
        f"{name} is {rate} in the tables"
        for name, rate in _COUNTERS[stage](run, finding).items()
        if not _agree(rate, finding.rates.get(name))
    ]
    if stage == "wear":
        found += _wear_miscounts(run)
    return found + _sweep_miscounts(run) if stage == "validate" else found
