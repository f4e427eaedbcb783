"""Gather a saved run's evidence, and record the judge's result as the gate's decision."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from physattack.evidence.changes import Change
from physattack.evidence.classes import ClassChange, class_changes
from physattack.evidence.judge import TEST_SET, Evidence, Result, judge
from physattack.evidence.rates import Grade, Rate
from physattack.evidence.requirements import Requirements
from physattack.evidence.verdicts import Check, Verdict
from physattack.files import digest
from physattack.protocol.requirements import HARM_STAGE, gated_stage, requirements_of
from physattack.protocol.schema import Protocol
from physattack.runs.gate.comparability import assumptions
from physattack.runs.gate.comparison import changes, classes_between
from physattack.runs.storage.record import Decision
from physattack.runs.storage.results import SavedRun
from physattack.stages.sticker.held_out.facts import CleanSlices
from physattack.stages.sticker.retest.settings import Retest
from physattack.stages.sticker.retest.stage import RetestFacts

_CONDITIONS = ("weather", "light", "device")


@dataclass(frozen=True)
class Regressions:
    """The differences between a run and the earlier runs that its protocol names.

    `classes` holds, per earlier run, the class that lost most and all that lost over the limit.
    """

    changes: list[Change] = field(default_factory=list)
    classes: dict[str, list[ClassChange]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def recorded(cls, decision: Decision) -> "Regressions":
        """Return the differences that the gate saved, for when the earlier runs are gone."""
        saved = [Change.from_json(change) for change in decision.changes]
        return cls(saved, decision.classes, decision.notes)


def judged_stages(protocol: Protocol) -> list[str]:
    """List the stages whose findings can decide the gate."""
    return [requirement.stage for requirement in requirements_of(protocol).rates]


def earlier_runs(protocol: Protocol) -> dict[str, Path]:
    """Return the folders of the approved run and the baseline, keyed by label."""
    approved, baseline = protocol.gate.approved, Retest.of(protocol).baseline
    named = {"approved run": approved, "baseline run": None if baseline == approved else baseline}
    return {name: path for name, path in named.items() if path}


def earlier_digests(protocol: Protocol) -> dict[str, str]:
    """Hash the findings of the earlier runs, so that `verify` can tell whether they changed."""
    return {
        name: digest(SavedRun(path).summary["stages"])
        for name, path in earlier_runs(protocol).items()
    }


def _changes_since(approved: SavedRun, run: SavedRun) -> list[Change]:
    """Return the changes since the approved run in the measures that the gate watches.

    Those are the gated rates, the success at each smaller budget and of each control, and the harm
    if both runs show harm.
    """
    gated = requirements_of(run.protocol).rates[0]
    measures = set(gated.rises)
    if all(r.findings[HARM_STAGE].verdict is Verdict.ATTACK_SUCCEEDS for r in (approved, run)):
        measures.add("harm")
    digital = gated.stage == "digital"
    curve = ("digital success at",) if digital else ("sticker success at", "sticker in", "control")
    found = changes([(approved, run)])
    return [c for c in found if c.measure in measures or c.measure.startswith(curve)]


def _update_classes(run: SavedRun) -> list[ClassChange] | None:
    """Compare each class between the run's model and `retest.model`, if the run names one."""
    finding = run.findings["retest"]
    if finding.deciding is None or (names := RetestFacts.of(finding).classes) is None:
        return None
    tables = run.table("asset", "clean"), run.table("retest", "clean")
    return class_changes(*tables, names, run.protocol.gate.max_class_drop)


def regressions(run: SavedRun) -> Regressions:
    """Compare a run with the earlier runs that its protocol names."""
    protocol = run.protocol
    if run.findings["asset"].deciding is None:
        return Regressions()
    earlier = {name: SavedRun(path) for name, path in earlier_runs(protocol).items()}
    classes = {name: classes_between(other, run) for name, other in earlier.items()}
    if gated_stage(protocol) == "retest" and (updated := _update_classes(run)):
        classes["old model"] = updated
    notes = [note for other in earlier.values() for note in assumptions(other, run)]
    if "old model" in classes and protocol.threat.boundary == "system":
        notes.append("The new model's harm was not tested. To test it, use physattack retest.")
    for every in list(classes.values())[:1]:
        if absent := len(run.audit.classes) - len(every):
            notes.append(f"{absent} classes have no test image, so their accuracy was not judged.")
    found = []
    if (approved := earlier.get("approved run")) and approved.audit.sign_off == run.audit.sign_off:
        found = _changes_since(approved, run)
    elif approved:
        notes.append("Only one of this run and the approved one is a sign-off.")
    limit = protocol.gate.max_class_drop
    kept = {
        name: [change for change in every if change.drop > limit] or every[:1]
        for name, every in classes.items()
    }
    return Regressions(found, kept, list(dict.fromkeys(notes)))


def _clean_rates(run: SavedRun, stage: str) -> dict[str, Rate]:
    """Return the clean accuracy on the gated stage's views and on the test set."""
    rates = run.findings[stage].rates
    # Where the retest stage has a model of its own, the asset stage scored the other one.
    test_set = rates.get("test_clean", run.findings["asset"].rates.get("clean"))
    return {
        name: rate for name, rate in ((stage, rates.get("clean")), (TEST_SET, test_set)) if rate
    }


def _clean_slices(run: SavedRun, stage: str) -> dict[str, Rate]:
    """Return the clean accuracy in each weather, light and device of the gated stage's views."""
    sources: Sequence[CleanSlices] = []
    if stage == "retest" and run.findings[stage].deciding:
        sources = RetestFacts.of(run.findings[stage]).sources
    elif stage in ("validate", HARM_STAGE):
        sources = run.view_sets
    return {
        f"{source.name} views where {piece.by} is {piece.value}": piece.rate
        for source in sources
        for piece in source.clean_slices
        if piece.by in _CONDITIONS
    }


def _run_checks(run: SavedRun, stage: str) -> Iterator[Check]:
    """Check that a run finished, had sound data and, if a sign-off, used sealed real drives."""
    yield Check("finished", run.finished, "the run has not finished")
    yield from run.findings["asset"].health
    data, finding = run.protocol.data, run.findings[stage]
    if finding.deciding and (data.tracks or data.frames or data.captures) and run.audit.sign_off:
        detail = (
            "the protocol has real drives, but none is sealed, so this sign-off is only simulated. "
            "Set data.sealed"
        )
        yield Check("sealed_drives", finding.perception_grade is not Grade.SIMULATED, detail)


def evidence_of(run: SavedRun, since: Regressions) -> Evidence:
    """Collect everything that the judge needs of a run."""
    stage = gated_stage(run.protocol)
    return Evidence(
        findings=run.findings,
        clean=_clean_rates(run, stage),
        clean_slices=_clean_slices(run, stage),
        classes=since.classes,
        changes=since.changes,
        checks=list(_run_checks(run, stage)),
        failed_before=run.audit.failed_sign_off,
    )


def run_requirements(run: SavedRun, of_a_claim: bool = False) -> Requirements:
    """Return what the run's protocol requires of it."""
    threshold = run.findings[gated_stage(run.protocol)].threshold
    return requirements_of(run.protocol, threshold, of_a_claim or HARM_STAGE in run.seconds)


def deciding_limit(run: SavedRun, stage: str) -> float | None:
    """Return the limit on a stage's deciding rate: the gate's own if it has one."""
    gated, found = run_requirements(run).rates[0], run.findings[stage]
    if gated.stage == stage and not gated.rises and gated.rate in (None, found.deciding):
        return gated.limit
    return found.threshold


def gate_result(run: SavedRun, since: Regressions) -> Result:
    """Judge a run against its protocol's gate."""
    return judge(run_requirements(run), evidence_of(run, since))


def decide(run: SavedRun) -> Decision:
    """Judge a run, and return the record of that decision for its summary."""
    result = gate_result(run, since := regressions(run))
    reasons = result.texts(result.status)
    return Decision(
        stage=gated_stage(run.protocol),
        status=result.status,
        reason="; ".join(reasons),
        changes=[asdict(change) for change in since.changes],
        reasons=reasons,
        doubts=result.texts("undecided") if result.status == "failed" else [],
        classes=since.classes,
        notes=since.notes,
    )
