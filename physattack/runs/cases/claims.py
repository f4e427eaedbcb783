"""Judge a claim of a safety case from its run, and say what would settle an undecided one."""

from dataclasses import dataclass
from datetime import date

from physattack.evidence.judge import Reason, Result, bound_checks, judge_claim
from physattack.evidence.rates import Grade, whole_percent
from physattack.evidence.requirements import Requirements
from physattack.evidence.verdicts import ClaimStatus, groups_to_settle, percent
from physattack.protocol.case_file import Accepted
from physattack.runs.gate.decision import Regressions, evidence_of, run_requirements
from physattack.runs.storage.results import SavedRun
from physattack.stages.definition import counted_noun


@dataclass(frozen=True)
class Judgement:
    """A claim's status and the judge's result. `settle` lists what an undecided claim needs."""

    status: ClaimStatus
    result: Result
    reason: str
    settle: tuple[str, ...]


def _remedy(doubt: Reason, requirements: Requirements, run: SavedRun) -> str:
    """Say what the user can do to remove one reason why a claim is undecided."""
    required = {requirement.stage: requirement for requirement in requirements.rates}
    if doubt.stage not in required or doubt.rule == "tested":
        return f"{doubt.text[0].upper()}{doubt.text[1:]}."
    requirement, finding = required[doubt.stage], run.findings[doubt.stage]
    name = requirement.rate or str(finding.deciding)
    if doubt.rule == "grade":
        physical = requirement.min_grade is Grade.PHYSICAL
        how = "Photograph a print" if physical else "Give real drives as data.tracks"
        return f"{how}, since {doubt.text}."
    if doubt.rule == "limit":
        rate = finding.rates[name]
        if finding.undecidable or not rate.n:
            return f"Add held-out drives with frames from which the {name} rate can be measured."
        if (needed := groups_to_settle(rate, requirement.limit)) is None:
            limit = percent(requirement.limit)
            return f"The {name} rate is too near {limit} for more drives to settle it."
        more = needed - rate.groups
        unit = "print session" if rate.grade is Grade.PHYSICAL else "held-out drive"
        return (
            f"Add {counted_noun(more, unit)} to the {rate.groups} that "
            f"there are, which settles a {name} rate that stays at {whole_percent(rate)}."
        )
    for check in (*bound_checks(finding, name, requirement.limit), *finding.failed_checks):
        if check.name == doubt.rule:
            return f"{check.detail} {check.response}".strip()
    return f"Run the claim again, since {doubt.text}."


def judgement_of(run: SavedRun, accepted: Accepted | None, today: date) -> Judgement:
    """Judge a claim on its run, as of `today`."""
    requirements = run_requirements(run, of_a_claim=True)
    evidence = evidence_of(run, Regressions.recorded(run.gate))
    status, result = judge_claim(requirements, evidence, accepted, today)
    reason, settle = "; ".join(result.texts(result.status)), []
    if accepted and status == "accepted":
        reason += f"; the acceptance ends on {accepted.until}"
    if status == "undecided":
        requirements = requirements.up_to(accepted.up_to) if accepted else requirements
        settle = [_remedy(r, requirements, run) for r in result.reasons if r.status == "undecided"]
    return Judgement(status, result, reason, tuple(dict.fromkeys(settle)))
