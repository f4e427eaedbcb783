"""Is a run's gate result the one that its findings give?"""

from physattack.errors import InputError
from physattack.evidence.verdicts import Check
from physattack.gate.decision import Regressions, decide, earlier_digests, regressions
from physattack.runs.folder import has_its_hash
from physattack.runs.integrity import protocol_check, stage_checks
from physattack.runs.results import SavedRun
from physattack.stages.retest.settings import Retest


def _earlier_runs_unchanged(run: SavedRun) -> bool:
    try:
        return run.audit.earlier_runs == earlier_digests(run.protocol)
    except InputError:
        return False


def _gate_check(run: SavedRun) -> Check:
    """Decided again, from the earlier runs' tables too if those runs are there and unchanged."""
    at_hand = not run.has_earlier_rules and _earlier_runs_unchanged(run)
    derived = decide(run, regressions(run) if at_hand else Regressions.recorded(run.gate))
    if derived.status != run.gate.status:
        detail = f"It is given as {run.gate.status}, but is {derived.status}: {derived.reason}."
        return Check("gate", False, detail)
    detail = f"The findings give the same result, {derived.status}."
    if not at_hand and (run.protocol.gate.approved or Retest.of(run.protocol).baseline):
        detail += " Differences from the earlier run are taken as recorded."
    return Check("gate", True, detail)


def verify_summary(run: SavedRun, only_tables: bool = False) -> list[Check]:
    """The protocol, then the stages, then the gate: each only once those before have passed."""
    checks = [protocol_check(run)]
    if checks[0].passed:
        checks += stage_checks(run, only_tables)
    if all(check.passed for check in checks):
        checks.append(_gate_check(run))
    if all(check.passed for check in checks) and not has_its_hash(run.summary):
        checks.append(Check("summary", False, "summary.json has been edited."))
    return checks
