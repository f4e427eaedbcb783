"""The first screen of a case: a row for each claim that does not hold, with its sticker."""

from collections.abc import Sequence
from dataclasses import dataclass

from physattack.attacks.stickers.sticker import Sticker
from physattack.evidence.rates import Rate, rise, whole_percent
from physattack.evidence.verdicts import WORST_FIRST, ClaimStatus
from physattack.report.case_claim import FIX_THE_CASE, ClaimReport
from physattack.report.glance import GRADE_NOTES, Glance, Tone
from physattack.report.judged_sticker import NOTABLE
from physattack.report.words import spaced
from physattack.runs.cases.saved_case import CaseRecord
from physattack.stages.definition import counted_noun

_GROUPS = {
    "fails": ("claim fails", "claims fail"),
    "undecided": ("undecided claim", "undecided claims"),
    "accepted": ("accepted risk", "accepted risks"),
    "holds": ("claim holds", "claims hold"),
}
_MEASURES = {"success": "", "harm": "simulated harm", "error": "any error"}


@dataclass(frozen=True)
class Risk:
    """One claim's row: what its sticker does, and how often before and after an update.

    `measure` names the `rate`, unless that is the sticker's success. `note` gives a reason or a
    worse figure that the rate does not show. A rate that is not `settled` as over its limit is
    shown with its interval.
    """

    report: ClaimReport
    what: str
    sticker: Sticker | None = None
    rate: Rate | None = None
    before: Rate | None = None
    measure: str = ""
    note: str = ""
    settled: bool = True


def _short(name: str) -> str:
    return spaced(name).replace("speed limit", "limit")


def _worse_figure(report: ClaimReport, shown: str) -> str:
    """Name the claim's highest rate, if the one `shown` is much lower and is not over its limit."""
    rates = {name: report.figures[name].rate for name in report.main_figures}
    worst = max(rates, key=lambda name: rates[name].value or 0)
    if report.is_over(shown) or rise(rates[shown], rates[worst]) < NOTABLE:
        return ""
    return f"{_MEASURES.get(worst) or worst}: {whole_percent(rates[worst])}"


def _risk(report: ClaimReport) -> Risk:
    claim = report.claim
    if report.run is None:
        return Risk(report, _short(claim.sign), note="Could not be run.")
    name = "success" if report.is_over("success") else report.leading
    figure, note = report.figures[name], report.other_reason
    if name == "harm":
        what = f"{_short(claim.sign)}: {spaced(claim.hazard)}"
    else:
        with report.run.recounting():
            result = next(iter(report.judged.results), None)
            note = note or ("forgery" if report.judged.reads_the_forgery else "")
        result = result.removeprefix("read as ").strip("“”") if result else claim.target
        what = f"{_short(claim.sign)} → {_short(result or 'any other')}"
    before = claim.update.before.get(name) if claim.update else None
    note = "; ".join(filter(None, [note.rstrip("."), _worse_figure(report, name)]))
    measure, settled = _MEASURES.get(name, name), report.is_over(name)
    return Risk(report, what, figure.sticker, figure.rate, before, measure, note, settled)


def risk_groups(reports: Sequence[ClaimReport]) -> list[tuple[ClaimStatus, str, list[Risk]]]:
    """Return each status with its heading and rows. Claims that hold are listed only if all do."""
    groups: list[tuple[ClaimStatus, str, list[Risk]]] = []
    for status in WORST_FIRST:
        if found := [report for report in reports if report.claim.status == status]:
            rows = [] if status == "holds" and groups else [_risk(report) for report in found]
            groups.append((status, f"{len(found)} {_GROUPS[status][len(found) > 1]}", rows))
    return groups


def _misread_but_harmless(reports: Sequence[ClaimReport]) -> list[Rate]:
    """Return each success that may be over its threshold, in claims that hold on harm alone."""
    return [
        rate
        for report in reports
        if report.run and report.claim.status == "holds" and "success" not in report.limits
        if (rate := report.claim.rates["success"]).high >= report.run.protocol.acceptance.success
    ]


def _title_and_action(record: CaseRecord, reports: Sequence[ClaimReport]) -> tuple[str, str]:
    fooled = any(report.is_over(name) for report in reports for name in report.limits)
    title = "Stickers get signs misread"
    if record.status == "failed":
        steps = [step for r in reports if r.claim.status == "fails" for step in r.next_steps]
        action = FIX_THE_CASE if FIX_THE_CASE in steps or not steps else steps[0]
        return (title if fooled else "The model misses a requirement"), action
    if record.status == "undecided":
        return (
            title if fooled else "Stickers are not ruled out"
        ), "Settle each undecided claim, as listed below."
    if not record.accepted_risks:
        harm_alone = _misread_but_harmless(reports)
        title = (
            "No sticker found does enough harm"
            if harm_alone
            else "No sticker found reaches its limit"
        )
    elif not fooled:
        title = "Stickers are not ruled out"
    if any(report.must_be_run_again for report in reports):
        return title, "Run the case again: an earlier release judged it by weaker rules."
    for report in reports:
        if report.reservation and "success" in report.limits:
            return title, report.reservation.action
    if record.accepted_risks:
        return title, "Review each accepted risk before you sign."
    return title, "Review what is not covered before you sign."


def case_glance(record: CaseRecord, reports: Sequence[ClaimReport]) -> Glance:
    """Return the first screen of a case's page. Its grade is the lowest of any claim."""
    outdated = any(report.must_be_run_again for report in reports)
    tone: Tone = record.status
    result, why = record.headline.rstrip("."), ""
    reservation = next((report.reservation.why for report in reports if report.reservation), "")
    if tone == "passed" and (record.accepted_risks or outdated or reservation):
        tone = "reserved"
        if reservation and not record.accepted_risks:
            result, why = f"{result}, with reservations", reservation
    grades = [claim.rates["success"].grade for claim in record.claims if claim.rates]
    grade = min(grades, key=lambda grade: grade.rank, default=None)
    evidence = GRADE_NOTES[grade] if grade else ""
    title, action = _title_and_action(record, reports)
    uncovered = sum(len(hazards) for hazards in record.uncovered.values())
    facts = [f"{counted_noun(uncovered, 'hazard')} not covered."] if uncovered else []
    if misread := _misread_but_harmless(reports):
        most = whole_percent(max(misread, key=lambda rate: rate.value or 0))
        facts.insert(0, f"Judged on harm alone: stickers fool up to {most} of frames.")
    return Glance(
        subject=f"Safety case: {record.model.name}",
        tone=tone,
        result=result,
        reasons="claims" if record.status == "passed" else "next",
        why=why,
        title=title,
        grade=grade,
        evidence=evidence if len(set(grades)) < 2 else "Some claims have better.",
        action=action,
        facts=facts,
    )
