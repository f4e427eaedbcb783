"""From a run's findings to pass, fail or undecided, with every reason."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from physattack.evidence.classes import ClassChange, class_changes
from physattack.evidence.findings import Finding, Legend
from physattack.evidence.print_sweep import doubt_against, least_favourable
from physattack.evidence.rates import Grade
from physattack.evidence.verdicts import Verdict, judge
from physattack.files import digest
from physattack.gate.comparability import assumptions
from physattack.gate.comparison import Change, changes, classes_between
from physattack.protocol.schema import Gate, Protocol
from physattack.runs.record import Decision, Status
from physattack.runs.results import SavedRun
from physattack.stages.retest.settings import Retest
from physattack.stages.retest.stage import RetestFacts
from physattack.stages.validate.facts import CleanSlices

_CONDITIONS, _FEWEST_VIEWS = ("weather", "light", "device"), 8
Reason = tuple[Status, str]


@dataclass(frozen=True)
class Regressions:
    """A run beside the earlier ones that its protocol names.

    `classes` holds, per earlier run, the class that lost most and all that lost over the limit.
    """

    changes: list[Change] = field(default_factory=list)
    classes: dict[str, list[ClassChange]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def recorded(cls, decision: Decision) -> "Regressions":
        """As the gate saved them, for when the earlier runs are no longer at hand."""
        return cls(
            [Change.from_json(saved) for saved in decision.changes],
            decision.classes,
            decision.notes,
        )


def gated_stage(protocol: Protocol) -> str:
    moves = Retest.of(protocol).baseline and protocol.gate.stage in ("patch", "validate")
    return "retest" if moves else protocol.gate.stage


def judged_stages(protocol: Protocol) -> list[str]:
    """Those whose findings can decide the gate. Harm can fail a gate on any stage."""
    return [gated_stage(protocol), "fusion"]


def earlier_runs(protocol: Protocol) -> dict[str, Path]:
    """By what a reason calls them."""
    approved, baseline = protocol.gate.approved, Retest.of(protocol).baseline
    named = {"approved run": approved, "baseline run": None if baseline == approved else baseline}
    return {name: path for name, path in named.items() if path}


def earlier_digests(protocol: Protocol) -> dict[str, str]:
    """By which `verify` knows whether those runs are still what they were."""
    return {
        name: digest(SavedRun(path).summary["stages"])
        for name, path in earlier_runs(protocol).items()
    }


def _measures(gate: Gate, stage: str) -> list[str]:
    """The rate that may not rise past the margin, and the unconditional error."""
    kind = "digital" if stage == "digital" else "sticker"
    own = "harm" if stage == "fusion" else f"{kind} {gate.rate or 'success'}"
    return list(dict.fromkeys([own, f"{kind} error"]))


def _along_the_curve(stage: str, measure: str) -> bool:
    """Whether it is a smaller budget or a control, which the margin holds for too."""
    kinds = ("digital success at",) if stage == "digital" else ("sticker success at", "control")
    return measure.startswith(kinds)


def _harm_succeeds(run: SavedRun) -> bool:
    return run.findings["fusion"].verdict is Verdict.ATTACK_SUCCEEDS


def _update_classes(run: SavedRun) -> list[ClassChange] | None:
    """From the run's own model to that of `retest.model`, if it has one."""
    finding = run.findings["retest"]
    if finding.deciding is None or (names := RetestFacts.of(finding).classes) is None:
        return None
    tables = run.table("asset", "clean"), run.table("retest", "clean")
    return class_changes(*tables, names, run.protocol.gate.max_class_drop)


def regressions(run: SavedRun) -> Regressions:
    protocol = run.protocol
    gate, stage = protocol.gate, gated_stage(protocol)
    if run.findings["asset"].deciding is None:
        return Regressions()
    earlier = {name: SavedRun(path) for name, path in earlier_runs(protocol).items()}
    classes = {name: classes_between(other, run) for name, other in earlier.items()}
    if stage == "retest" and (updated := _update_classes(run)):
        classes["old model"] = updated
    notes = [note for other in earlier.values() for note in assumptions(other, run)]
    for every in list(classes.values())[:1]:
        if absent := len(run.audit.classes) - len(every):
            notes.append(f"{absent} classes have no test image, so their accuracy was not judged.")
    found = []
    if (approved := earlier.get("approved run")) and approved.audit.sign_off == run.audit.sign_off:
        measures = _measures(gate, stage)
        if _harm_succeeds(run) and _harm_succeeds(approved):
            measures.append("harm")
        found = [
            change
            for change in changes([(approved, run)])
            if change.measure in measures or _along_the_curve(stage, change.measure)
        ]
    elif approved:
        notes.append("Only one of this run and the approved one is a sign-off.")
    kept = {
        name: [change for change in every if change.drop > gate.max_class_drop] or every[:1]
        for name, every in classes.items()
    }
    return Regressions(found, kept, list(dict.fromkeys(notes)))


def _by_limit(gate: Gate, finding: Finding, stage: str) -> Iterator[Reason]:
    name, limit = gate.rate or str(finding.deciding), gate.limit or finding.threshold or 0
    verdict = Verdict.INCONCLUSIVE if finding.undecidable else judge(finding.rates[name], limit)
    said = f"{name} in {stage} is {finding.rates[name]}"
    if verdict is Verdict.ATTACK_SUCCEEDS:
        forged = ", with a sticker that forges another sign" * (finding.legend is Legend.REWRITTEN)
        yield "failed", f"{said}, above the limit of {limit:.0%}{forged}"
    elif verdict is Verdict.INCONCLUSIVE:
        yield "undecided", f"{said}, which is inconclusive against {limit:.0%}"
    elif doubt := doubt_against(finding, name, limit):
        yield "undecided", f"{said}, but {doubt}"
    else:
        yield "passed", f"{said}, below {limit:.0%}"


def _by_margin(gate: Gate, finding: Finding, stage: str, found: list[Change]) -> Iterator[Reason]:
    by_measure = {change.measure: change for change in found}
    for measure in dict.fromkeys([*_measures(gate, stage), *by_measure]):
        if (rise := by_measure.get(measure)) is None or not rise.like_for_like:
            why = f" ({rise.note})" if rise else ""
            yield "undecided", f"the approved run has no like measure of {measure}{why}"
            continue
        said = (
            f"{measure} changed by {rise.value:+.1%} [{rise.low:+.1%}, {rise.high:+.1%}] since the "
            f"approved run, against a margin of {gate.margin:.0%}"
        )
        if rise.low > gate.margin:
            yield "failed", said
        else:
            yield "undecided" if rise.high > gate.margin or finding.undecidable else "passed", said


def _saturation(gate: Gate, found: list[Change]) -> Iterator[Reason]:
    """Where the approved run already loses nearly every view, no rate can rise past the margin."""
    attacks = [
        change for change in found if "success" in change.measure or change.measure == "harm"
    ]
    if attacks and all(change.old >= 1 - gate.margin for change in attacks):
        least = min(change.old for change in attacks)
        reason = (
            f"the gate could not have noticed a rise of {gate.margin:.0%}, since the attack on the "
            f"approved run succeeds in {least:.0%} or more at every budget. Add smaller ones to "
            "patch.curve or digital.epsilons, in both runs"
        )
        yield "undecided", reason


def _harm_beside(run: SavedRun, stage: str, found: list[Change]) -> Iterator[Reason]:
    """Harm that is shown fails a gate on any stage, unless the approved run had it too.

    The margin then holds for it. With `retest.model`, the harm is that of the other model.
    """
    other_model = stage == "retest" and Retest.of(run.protocol).model
    if stage == "fusion" or other_model or not _harm_succeeds(run):
        return
    harm, limit = run.findings["fusion"].rates["harm"], run.protocol.acceptance.harm
    said = f"harm in fusion is {harm}, above the limit of {limit:.0%}"
    if any(change.measure == "harm" and change.like_for_like for change in found):
        yield "passed", f"{said}, as it was in the approved run"
    else:
        yield "failed", said


def _vanished_classes(gate: Gate, since: Regressions) -> Iterator[Reason]:
    for name, own in since.classes.items():
        for change in own:
            if (
                change.vanished
                and change.drop > gate.max_class_drop
                and not change.fell(gate.max_class_drop)
            ):
                yield "undecided", f"since the {name}, {change}, in too few drives to rule out luck"


def _sign_off(run: SavedRun, grade: Grade) -> Iterator[Reason]:
    data = run.protocol.data
    if (data.tracks or data.frames or data.captures) and grade is Grade.SIMULATED:
        reason = (
            "the protocol has real drives, but none is sealed, so this sign-off is only simulated"
        )
        yield "undecided", f"{reason}. Set data.sealed"
    if failed := run.audit.failed_sign_off:
        yield "failed", f"this model has failed the same sign-off before, in run {failed}"


def _clean_slices(run: SavedRun, stage: str) -> Sequence[CleanSlices]:
    if stage == "retest":
        return RetestFacts.of(run.findings[stage]).sources
    return run.view_sets if stage in ("validate", "fusion") else []


def _blind_spots(gate: Gate, run: SavedRun, stage: str) -> Iterator[Reason]:
    """A model that cannot read the clean sign leaves an attack little to succeed on."""
    finding = run.findings[stage]
    # Where the retest stage has a model of its own, the asset stage scored the other one.
    test_set = finding.rates.get("test_clean", run.findings["asset"].rates["clean"])
    for name, clean in ((stage, finding.rates.get("clean")), ("the test set", test_set)):
        if clean and clean.n and (clean.value or 0) < gate.min_clean:
            yield "failed", f"the clean rate in {name} is {clean}, under gate.min_clean"
    for source in _clean_slices(run, stage):
        for piece in source.clean_slices:
            k, n = piece.rate.k, piece.rate.n
            if piece.by in _CONDITIONS and n >= _FEWEST_VIEWS and k / n < gate.min_clean_slice:
                where = f"{source.name} views where {piece.by} is {piece.value}"
                yield "failed", f"it reads {k} of {n} clean {where}, under gate.min_clean_slice"


def _lost_classes(gate: Gate, since: Regressions) -> Iterator[Reason]:
    for name, own in since.classes.items():
        for change in own:
            if change.fell(gate.max_class_drop):
                yield "failed", f"since the {name}, {change}, past gate.max_class_drop"


def clean_failures(run: SavedRun) -> list[str]:
    """The reasons for a failed gate that no attack gave."""
    gate, decision = run.protocol.gate, run.gate
    found = (
        _blind_spots(gate, run, decision.stage),
        _lost_classes(gate, Regressions.recorded(decision)),
    )
    return [text for reasons in found for _, text in reasons]


def _doubts(gate: Gate, finding: Finding, grade: Grade) -> Iterator[Reason]:
    """The attack had trouble, or the evidence is not real enough."""
    # A gate with a limit judges the least favourable rate itself, and against that limit.
    judged = None if gate.approved else least_favourable(gate.rate or str(finding.deciding))
    for check in (check for check in finding.failed_checks if check.name != judged):
        yield "undecided", f"the check {check.name} failed ({check.detail.rstrip('.')})"
    if grade.rank < gate.min_grade.rank:
        yield "undecided", f"the evidence is {grade}, and gate.min_grade is {gate.min_grade}"


def _reasons(gate: Gate, run: SavedRun, stage: str, since: Regressions) -> Iterator[Reason]:
    finding = run.findings[stage]
    if untested := [name for name in (stage, "asset") if run.findings[name].deciding is None]:
        why = " ".join(run.findings[untested[0]].notes).rstrip(".")
        yield "undecided", f"{untested[0]} was not tested ({why})"
    else:
        # A rate of harm is always simulated, so go by the perception that fed it.
        grade = finding.rates.get("success", finding.rates[str(finding.deciding)]).grade
        if gate.approved:
            yield from _by_margin(gate, finding, stage, since.changes)
            errors = (change.grade for change in since.changes if change.measure.endswith("error"))
            grade = next(errors, None) or grade
        else:
            yield from _by_limit(gate, finding, stage)
        yield from _blind_spots(gate, run, stage)
        yield from _doubts(gate, finding, grade)
        if not run.has_earlier_rules:
            yield from _saturation(gate, since.changes)
            yield from _harm_beside(run, stage, since.changes)
            yield from _vanished_classes(gate, since)
            yield from _sign_off(run, grade) if run.audit.sign_off else ()
        yield "passed", f"the evidence is {grade}"
        if finding.effort and finding.effort.short and finding.effort.accepted:
            yield "passed", "the protocol accepts less than the default effort"
    yield from _lost_classes(gate, since)
    if not (run.predates_checks or run.finished):
        yield "undecided", "the run has not finished"


def decide(run: SavedRun, since: Regressions | None = None) -> Decision:
    """One failure fails it, and one doubt leaves it undecided."""
    stage, since = gated_stage(run.protocol), since or regressions(run)
    reasons = list(_reasons(run.protocol.gate, run, stage, since))
    failures = [text for status, text in reasons if status == "failed"]
    doubts = [text for status, text in reasons if status == "undecided"]
    status: Status = "failed" if failures else "undecided" if doubts else "passed"
    shown = failures or doubts or [text for _, text in reasons]
    return Decision(
        stage=stage,
        status=status,
        reason="; ".join(shown),
        changes=[asdict(change) for change in since.changes],
        reasons=shown,
        doubts=doubts if failures else [],
        classes=since.classes,
        notes=since.notes,
    )
