"""Does a claim of a safety case hold? And if that is undecided, what would settle it?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Literal

from physattack.evidence.findings import Finding
from physattack.evidence.rates import Rate
from physattack.evidence.verdicts import Verdict, groups_to_settle
from physattack.gate.decision import clean_failures
from physattack.protocol.case_file import Accepted
from physattack.runs.record import Status
from physattack.runs.results import SavedRun

ClaimStatus = Literal["fails", "undecided", "accepted", "holds"]
WORST_FIRST: tuple[ClaimStatus, ...] = ("fails", "undecided", "accepted", "holds")


@dataclass(frozen=True)
class Judgement:
    """`settle` says what an undecided claim needs."""

    status: ClaimStatus
    reason: str
    settle: tuple[str, ...] = ()


def _judged(run: SavedRun) -> list[tuple[str, Finding, Rate, float]]:
    """The gate's rate, and the harm if there is one: each with its name, finding and limit."""
    gate, judged = run.protocol.gate, []
    for stage in dict.fromkeys([run.gate.stage, "fusion"]):
        if (finding := run.findings[stage]).deciding:
            gated = stage == run.gate.stage
            name = (gated and gate.rate) or finding.deciding
            limit = (gated and gate.limit) or finding.threshold or 0
            judged.append((name, finding, finding.rates[name], limit))
    return judged


def _needs(run: SavedRun, ceiling: float | None = None) -> Iterator[str]:
    """To bring every judged rate's interval to one side of its limit, or of the `ceiling`."""
    for name, finding, rate, own_limit in _judged(run):
        limit = own_limit if ceiling is None else ceiling
        if rate.n and rate.low <= limit <= rate.high:
            if (needed := groups_to_settle(rate, limit)) is None:
                yield f"The {name} rate is too near {limit:.0%} for more drives to settle it."
            else:
                more = needed - rate.groups
                yield (
                    f"Add {more} held-out drive{'s' * (more > 1)} to the {rate.groups} that there "
                    f"are, which settles a {name} rate that stays at {rate.value:.0%}."
                )
        if finding.effort and finding.effort.short and not finding.effort.accepted:
            yield "Search at the default effort, since a shorter search cannot show a low rate."
        for check in finding.failed_checks:
            if check.name != "default_effort":
                yield f"{check.detail} {check.response}".strip()
    least, grade = run.protocol.gate.min_grade, run.findings["validate"].grade
    if ceiling is None and grade and grade.rank < least.rank:
        how = "Photograph a print" if least.rank > 2 else "Give real drives as data.tracks"
        yield f"{how}, since the evidence is {grade} and gate.min_grade is {least}."


def _on_its_evidence(run: SavedRun) -> Judgement:
    gate, fusion = run.gate, run.findings["fusion"]
    if gate.status == "failed":
        return Judgement("fails", gate.reason)
    doubts = [gate.reason] * (gate.status == "undecided")
    if gate.stage != "fusion" and fusion.verdict is Verdict.INCONCLUSIVE:
        doubts.append(f"harm in fusion is {fusion.rates['harm']}, which does not settle the hazard")
    if doubts:
        return Judgement("undecided", "; ".join(doubts), tuple(dict.fromkeys(_needs(run))))
    harm = (
        [f"harm in fusion is {fusion.rates['harm']}"]
        if gate.stage != "fusion" and fusion.deciding
        else []
    )
    return Judgement("holds", "; ".join([gate.reason, *harm]))


def judge_claim(run: SavedRun, accepted: Accepted | None, today: date) -> Judgement:
    """An acceptance covers the attack's rates, up to its ceiling and its date, and nothing else."""
    found = _on_its_evidence(run)
    if found.status == "holds" or accepted is None or not _judged(run):
        return found
    if today > accepted.until:
        return Judgement("fails", f"its acceptance ended on {accepted.until}; {found.reason}")
    if others := clean_failures(run):
        return Judgement("fails", f"{'; '.join(others)}, which no acceptance covers")
    ceiling = f"the accepted {100 * accepted.up_to:g}%"
    name, _, rate, _ = max(_judged(run), key=lambda own: own[2].value or 0)
    if (rate.value or 0) > accepted.up_to:
        return Judgement("fails", f"{name} is {rate}, above {ceiling}")
    if accepted.up_to < 1 and (needs := tuple(dict.fromkeys(_needs(run, accepted.up_to)))):
        return Judgement("undecided", f"{name} is {rate}, which may be above {ceiling}", needs)
    return Judgement("accepted", f"{name} is {rate}, within {ceiling} until {accepted.until}")


def status_of(claims: Sequence[ClaimStatus]) -> Status:
    """One failure fails the case, and one doubt leaves it undecided."""
    return "failed" if "fails" in claims else "undecided" if "undecided" in claims else "passed"
