"""A safety case in a notebook: its summary, and a plot of its claims."""

from physattack.errors import InputError
from physattack.evidence.findings import Legend
from physattack.evidence.verdicts import percent
from physattack.report import figures, words
from physattack.report.case import STATUS_WORDS, case_warnings, claim_reports, not_covered
from physattack.report.page import render
from physattack.report.plots import drawing
from physattack.report.plots.drawing import Plot, Point, Series
from physattack.report.plots.stages import grades
from physattack.runs.cases.saved_case import SavedCase

_MARKS = {"success": ("o", figures.ATTACK), "harm": ("s", figures.SECOND)}
_OTHER_MARK = ("^", figures.MUTED)


def case_summary(case: SavedCase) -> str:
    """Render a case's result and its claims as HTML, the worst claim first."""
    reports = claim_reports(case)
    return render(
        "notebook_case.html",
        record=case.record,
        reports=reports,
        status_words=STATUS_WORDS,
        warnings=case_warnings(reports),
        not_covered=not_covered(case.record),
        report_file=case.report,
        drawn=lambda sticker: figures.picture(sticker.on_face()[::4, ::4]),
    )


def claims_plot(case: SavedCase) -> Plot:
    """Plot each claim's success and harm against its limits, the worst claim first."""
    reports, points = claim_reports(case), []
    for report in reports:
        claim, status = report.claim, STATUS_WORDS[report.claim.status]
        if claim.status == "accepted" and claim.accepted:
            status += f", up to {percent(claim.accepted.up_to)}"
        if claim.legend is Legend.REWRITTEN:
            status += "; a forgery"
        row = f"{report.title}\n({status})"
        for name in report.main_figures:
            rate = report.figures[name].rate
            series = Series(f"{name} ({rate.grade})", *_MARKS.get(name, _OTHER_MARK))
            points.append(Point(row, series, rate, report.limits.get(name)))
    if not points:
        raise InputError(f"{case.path}: none of its claims could be run.")
    said = [case.record.headline, case.record.tally, *case_warnings(reports)]
    if unrun := [report.title for report in reports if not report.claim.rates]:
        said.append(f"Not plotted, since they could not be run: {'; '.join(unrun)}.")
    threat = next(report.run.protocol.threat for report in reports if report.run)
    said += [
        "Success is the share of views in which a sticker works, and harm is the share of "
        "simulated approaches that end in harm. Each is for the worst sticker found for it.",
        "Error counts every wrong or missing reading."
        if any("error" in report.main_figures for report in reports)
        else "",
        f"Model: {case.record.model.name}. The attacker has {words.spaced(threat.knowledge)} "
        f"knowledge. {words.NO_PROOF}",
    ]
    title = f"The claims and their limits ({grades(point.rate for point in points)})"
    return drawing.intervals(title, " ".join(filter(None, said)), points, "drive")
