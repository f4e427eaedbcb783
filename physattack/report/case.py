"""A safety case as a page to sign, as Markdown for a pull request, and as JUnit XML.

These and the terminal all render the `CaseRecord`, which holds the headline and each reason.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from physattack.attacks.stickers.sticker import Sticker
from physattack.driving.scenarios import HARM_WORDS
from physattack.evidence.rates import whole_percent
from physattack.report import figures
from physattack.report.case_claim import FIX_THE_CASE, ClaimReport, title_of
from physattack.report.case_glance import case_glance, risk_groups
from physattack.report.case_system import system_rows
from physattack.report.certificates import certified_answer
from physattack.report.ci import Outcome, as_text, junit_suite, model_text
from physattack.report.page import render
from physattack.report.words import NO_PROOF, listed, plain_reason
from physattack.runs.cases.saved_case import CaseRecord, Certificate, ClaimRecord, SavedCase
from physattack.runs.storage.folder import read_record
from physattack.runs.storage.results import JUNIT, MARKDOWN, REPORT
from physattack.stages.definition import counted_noun

STATUS_WORDS = {
    "fails": "fails",
    "undecided": "undecided",
    "accepted": "accepted risk",
    "holds": "holds",
}
_OUTCOMES: dict[str, Outcome] = {"fails": "failure", "undecided": "error", "accepted": "skipped"}
_TRENDS = {
    "worse": "became worse",
    "higher, not yet confirmed": "had a rise that is not yet confirmed",
    "better": "became better",
    "lower, not yet confirmed": "had a fall that is not yet confirmed",
    "no change shown": "showed no change",
}
ONE_CONFIGURATION = (
    "A change for one claim can make another worse, so physattack fix looks for one configuration "
    "that serves them all. A risk that you keep needs an acceptance in the case's file."
)
_IS = {"fails": "fails", "undecided": "is undecided", "accepted": "is accepted", "holds": "holds"}
_WAS = {
    "fails": "failed",
    "undecided": "was undecided",
    "accepted": "was accepted",
    "holds": "held",
}
_PICTURE_STRIDE = 4


def not_covered(record: CaseRecord) -> list[str]:
    """List each sign's hazards that have no claim, or whose claims test them only in part."""

    def described(sign: str, hazard: str) -> str:
        claims = (c for c in record.claims if (c.sign, c.hazard) == (sign, hazard))
        gaps = ", and ".join(dict.fromkeys(gap for claim in claims for gap in claim.left_out))
        return f"{hazard} (claimed only in part: {gaps})" if gaps else hazard

    return [
        f"{sign}: {', '.join(described(sign, hazard) for hazard in hazards)}"
        for sign, hazards in record.uncovered.items()
    ]


def claim_reports(case: SavedCase) -> list[ClaimReport]:
    """Return a report for each claim of a case, with the worst claim first."""
    record = case.record
    pairs = enumerate(zip(record.claims, record.case.claims, strict=True), 1)
    reports = {
        claim.name: ClaimReport(number, claim, stated, case.run_of(claim), record.judged_on)
        for number, (claim, stated) in pairs
    }
    return [reports[claim.name] for claim in record.worst_first]


def _trend(claim: ClaimRecord) -> str:
    """Return the key of `_TRENDS` that says how a claim has changed since the baseline."""
    update = claim.update
    assert update
    if update.direction != "unchanged":
        return update.direction
    if not update.unconfirmed:
        return "no change shown"
    steps = [
        (claim.rates[name].value or 0) - (update.before[name].value or 0)
        for name in ("success", "harm")
        if name in claim.rates and name in update.before
    ]
    return f"{'higher' if max(steps, key=abs) > 0 else 'lower'}, not yet confirmed"


def update_tally(record: CaseRecord) -> str:
    """Count the claims by how they have changed since the baseline."""
    counts = Counter(_trend(claim) for claim in record.claims if claim.update)
    said = [
        f"{counted_noun(counts[k], 'claim')} {verb}" for k, verb in _TRENDS.items() if counts[k]
    ]
    return listed(said) or "no claim could be compared"


def changed_settings(record: CaseRecord) -> list[str]:
    """List the settings that differ from the baseline's, each once."""
    return list(dict.fromkeys(s for c in record.claims if c.update for s in c.update.settings))


def _change(claim: ClaimRecord) -> Iterator[str]:
    """Yield a claim's status and rates before and after an update, as clauses."""
    update = claim.update
    assert update
    if update.was != claim.status:
        yield f"it {_WAS[update.was]}, and now {_IS[claim.status]}"
    for name in ("success", "harm"):
        if (old := update.before.get(name)) and (new := claim.rates.get(name)):
            yield (
                f"{name} went from {whole_percent(old)} ({old.counts}) to {whole_percent(new)} "
                f"({new.counts})"
            )
    if update.shown:
        yield f"on paired views, {listed(update.shown)}"
    if update.unconfirmed:
        yield f"this is not confirmed ({update.unconfirmed[0]})"


def update_lines(record: CaseRecord) -> Iterator[tuple[str, str]]:
    """Yield a heading and a sentence for each changed setting and each claim, the worse first."""
    yield from (("setting", f"{setting}.") for setting in changed_settings(record))
    compared = [claim for claim in record.worst_first if claim.update]
    for claim in sorted(compared, key=lambda claim: list(_TRENDS).index(_trend(claim))):
        if clauses := list(_change(claim)):
            yield _trend(claim), f"{title_of(claim)}: {'; '.join(clauses)}."


def case_warnings(reports: Sequence[ClaimReport]) -> list[str]:
    """List what a reader must know before relying on a claim's pass or its low rate."""
    said = []
    if count := sum(report.must_be_run_again for report in reports):
        said.append(
            f"{counted_noun(count, 'claim')} passed under an earlier release, whose passes must be "
            "run again. Do that before you rely on this case."
        )
    for report in reports:
        sentences = list(report.omissions)
        if report.reservation:
            sentences.insert(0, f"It holds, with reservations. {report.reservation.why}")
        if sentences:
            said.append(f"{report.title}: {' '.join(sentences)}")
    return said


def certificate_warnings(record: CaseRecord) -> list[str]:
    """Return a warning for each claim whose certificate rests on training pictures."""
    return [
        f"Warning for {claim.name}: {claim.certificate.warning}"
        for claim in record.worst_first
        if claim.certificate and claim.certificate.warning
    ]


def _certified_answer(case: SavedCase, certificate: Certificate) -> str:
    path = case.inside(certificate.file)
    return certified_answer(read_record(path) if path.is_file() else {})


def markdown(record: CaseRecord, reports: Sequence[ClaimReport]) -> str:
    """Render a case's summary for a pull request."""
    result = ", ".join(filter(None, [record.status, record.accepted_risks]))
    lines = [f"## physattack gate: {result}", "", f"{record.headline} {record.tally}", ""]
    for warning in case_warnings(reports):
        lines += [f"**{as_text(warning)}**", ""]
    lines += [
        f"- {direction.capitalize()}: {as_text(line)}" for direction, line in update_lines(record)
    ]
    lines += [f"- No longer claimed: {as_text(name)}" for name in record.dropped]
    lines += ["", "| claim | result | why | requirement | next step |", "|---|---|---|---|---|"]
    for report in reports:
        claim, steps = report.claim, " ".join(report.next_steps)
        why = plain_reason(claim.reason)
        cells = report.title, STATUS_WORDS[claim.status], why, report.stated.requirement
        lines.append(f"| {' | '.join(as_text(cell or '–') for cell in (*cells, steps))} |")
    if record.status == "failed":
        lines += ["", ONE_CONFIGURATION]
    for warning in certificate_warnings(record):
        lines += ["", as_text(warning)]
    if left := not_covered(record):
        lines += ["", f"No claim covers: {as_text('; '.join(left))}."]
    model = model_text(record.model.name, record.model.sha256)
    return "\n".join([*lines, "", f"{model}, judged on {record.judged_on}. {NO_PROOF}", ""])


def _junit(case: SavedCase, summary: str) -> bytes:
    """Render each claim as a test. An accepted risk is skipped, so it neither fails nor passes."""
    cases = []
    for claim in case.record.claims:
        run, why = case.run_of(claim), claim.reason
        if claim.status == "accepted" and claim.accepted:
            why = f"Accepted risk: {claim.accepted.reason} ({why})"
        seconds = sum(run.seconds.values()) if run else 0.0
        cases.append((claim.name, _OUTCOMES.get(claim.status), claim.status, why, seconds))
    return junit_suite(cases, summary)


def _drawn(sticker: Sticker) -> str:
    return figures.picture(sticker.on_face()[::_PICTURE_STRIDE, ::_PICTURE_STRIDE])


def case_documents(case: SavedCase) -> dict[str, str | bytes]:
    """Render a case's page, and its summaries for a pull request and a CI server, by file name."""
    record, reports = case.record, claim_reports(case)
    in_order = sorted(reports, key=lambda report: report.number)
    named = [claim.hazard for claim in record.claims]
    named += [hazard for hazards in record.uncovered.values() for hazard in hazards]
    page = render(
        "case.html",
        record=record,
        worst_first=reports,
        glance=case_glance(record, reports),
        risk_groups=risk_groups(reports),
        reports={report.claim.name: report for report in in_order},
        hazards=[hazard for hazard in dict.fromkeys([*HARM_WORDS, *named]) if hazard in named],
        not_covered=not_covered(record),
        signs=list(dict.fromkeys(claim.sign for claim in record.claims)),
        system=system_rows({report.number: report.run for report in in_order if report.run}),
        updates=list(update_lines(record)),
        update_tally=update_tally(record),
        changed_settings=changed_settings(record),
        warnings=case_warnings(reports),
        one_configuration=ONE_CONFIGURATION,
        fix_the_case=FIX_THE_CASE,
        status_words=STATUS_WORDS,
        drawn=_drawn,
        certified_answer=partial(_certified_answer, case),
        summary_sha256=case.summary["record_sha256"],
    )
    summary = markdown(record, reports)
    return {REPORT: page, MARKDOWN: summary, JUNIT: _junit(case, summary)}
