"""From a run's findings to pass, fail or undecided."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict

from physattack.evidence.findings import Finding
from physattack.evidence.rates import Grade
from physattack.evidence.verdicts import Verdict, judge
from physattack.protocol.schema import Gate, Protocol
from physattack.runs.comparison import changes
from physattack.runs.results import Decision, Run

_CONDITIONS, _FEWEST_VIEWS = ("weather", "light", "device"), 8


def _blind_spots(gate: Gate, findings: Mapping[str, Finding], stage: str) -> Iterator[str]:
    """A model that cannot read the clean sign leaves an attack little to succeed on."""
    for name in dict.fromkeys((stage, "asset")):
        if ((clean := findings[name].rates["clean"]).value or 0) < gate.min_clean and clean.n:
            yield f"the clean rate in {name} is {clean}, under gate.min_clean"
    for source in findings["validate" if stage == "fusion" else stage].facts.get("sources", []):
        for piece in source["clean_slices"]:
            k, n = piece["rate"]["k"], piece["rate"]["n"]
            if piece["by"] in _CONDITIONS and n >= _FEWEST_VIEWS and k / n < gate.min_clean_slice:
                yield (
                    f"it reads {k} of {n} clean {source['name']} views where {piece['by']} is "
                    f"{piece['value']}, under gate.min_clean_slice"
                )


def _passed(gate: Gate, finding: Finding, grade: Grade, decision: Decision) -> Decision:
    """Unless the attack had trouble, or the evidence is not real enough."""
    if failed := [check.name for check in finding.health if not check.passed]:
        reason = f"{decision.reason}, but these checks failed: {', '.join(failed)}"
    elif grade.rank < gate.min_grade.rank:
        reason = f"the evidence is {grade}, and gate.min_grade is {gate.min_grade}"
    else:
        return Decision(
            decision.stage, "passed", f"{decision.reason}, on {grade} evidence", decision.changes
        )
    return Decision(decision.stage, "undecided", reason, decision.changes)


def _by_limit(gate: Gate, finding: Finding, stage: str) -> Decision:
    name, limit = gate.rate or str(finding.deciding), gate.limit or finding.threshold or 0
    verdict = Verdict.INCONCLUSIVE if finding.undecidable else judge(finding.rates[name], limit)
    said = f"{name} in {stage} is {finding.rates[name]}"
    if verdict is Verdict.ATTACK_SUCCEEDS:
        return Decision(stage, "failed", f"{said}, above the limit of {limit:.0%}")
    if verdict is Verdict.INCONCLUSIVE:
        return Decision(stage, "undecided", f"{said}, which is inconclusive against {limit:.0%}")
    grade = finding.rates["success"].grade  # for fusion, that of the perception that fed it
    return _passed(gate, finding, grade, Decision(stage, "passed", f"{said}, below {limit:.0%}"))


def _by_margin(gate: Gate, run: Run, stage: str, approved: Run) -> Decision:
    kind, finding = "digital" if stage == "digital" else "sticker", run.findings[stage]
    wanted = ["harm" if stage == "fusion" else f"{kind} {gate.rate or 'success'}", f"{kind} error"]
    if run.summary["audit"]["sign_off"] != approved.summary["audit"]["sign_off"]:
        return Decision(
            stage, "undecided", "only one of this run and the approved one is a sign-off"
        )
    found = {change.measure: change for change in changes([(approved, run)])}
    if missing := [name for name in wanted if name not in found]:
        return Decision(stage, "undecided", f"the approved run has no like measure of {missing[0]}")
    saved, worst = (
        [asdict(found[n]) for n in dict.fromkeys(wanted)],
        max(wanted, key=lambda n: found[n].low),
    )
    worst = worst if found[worst].low > gate.margin else max(wanted, key=lambda n: found[n].high)
    rise = found[worst]
    said = (
        f"{worst} changed by {rise.value:+.1%} [{rise.low:+.1%}, {rise.high:+.1%}] since the "
        f"approved run, against a margin of {gate.margin:.0%}"
    )
    if rise.low > gate.margin:
        return Decision(stage, "failed", said, saved)
    if rise.high > gate.margin or finding.undecidable:
        return Decision(stage, "undecided", said, saved)
    grade = found[wanted[1]].grade or Grade.DIGITAL
    return _passed(gate, finding, grade, Decision(stage, "passed", said, saved))


def decide(protocol: Protocol, run: Run) -> Decision:
    gate, stage = protocol.gate, protocol.gate.stage
    if protocol.retest.baseline and stage in ("patch", "validate"):
        stage = "retest"
    if untested := [name for name in (stage, "asset") if run.findings[name].deciding is None]:
        return Decision(stage, "undecided", f"{untested[0]} was not tested")
    if gate.approved:
        decision = _by_margin(gate, run, stage, Run(gate.approved))
    else:
        decision = _by_limit(gate, run.findings[stage], stage)
    if decision.status != "failed" and (
        blind := next(_blind_spots(gate, run.findings, stage), None)
    ):
        return Decision(stage, "failed", blind, decision.changes)
    return decision
