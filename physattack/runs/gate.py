"""From a run's findings to pass, fail or undecided."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from physattack.evidence.findings import Finding
from physattack.evidence.verdicts import Verdict
from physattack.protocol.schema import Gate

Status = Literal["passed", "failed", "undecided"]


@dataclass(frozen=True)
class Decision:
    stage: str
    status: Status
    reason: str


def decide(gate: Gate, findings: Mapping[str, Finding], stage: str) -> Decision:
    finding = findings[stage]
    if finding.grade is None:
        return Decision(stage, "undecided", f"{stage} was not tested")
    if finding.verdict is Verdict.ATTACK_SUCCEEDS:
        return Decision(stage, "failed", f"the attack succeeds in {stage}")
    # A model that cannot read the clean sign leaves an attack little to succeed on.
    if ((clean := finding.rates["clean"]).value or 0) < gate.min_clean:
        reason = f"the clean rate in {stage} is {clean}, under gate.min_clean"
        return Decision(stage, "failed", reason)
    if finding.verdict is not Verdict.BELOW_THRESHOLD:
        return Decision(stage, "undecided", f"{stage} is inconclusive")
    grade = finding.rates["success"].grade  # for fusion, that of the perception that fed it
    if grade.rank < gate.min_grade.rank:
        reason = f"the evidence is {grade}, and gate.min_grade is {gate.min_grade}"
        return Decision(stage, "undecided", reason)
    return Decision(stage, "passed", f"{stage} is below the threshold, on {grade} evidence")
