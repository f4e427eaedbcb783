"""A low rate or a pass is never shown without the worse figure or the doubt that belongs to it."""

import copy
from dataclasses import asdict, replace

import pytest

from physattack.cli.sweeps import _with_interval
from physattack.evidence.findings import SearchEffort
from physattack.evidence.rates import Grade, rate_of
from physattack.report.case import case_warnings, markdown
from physattack.report.case_glance import case_glance, risk_groups
from physattack.report.certificates import certificates_page
from physattack.report.page import run_documents
from physattack.report.plots.stages import rates_plot
from physattack.report.run_glance import run_glance
from physattack.report.summary import summary_of
from tests.report.test_case_document import CASE, edited, report_of, text_of
from tests.report.test_cover import with_findings
from tests.report.test_first_screen import CERTIFICATE, gated, judged, with_a_fix


def share(k, n=100, grade=Grade.COMPOSITED):
    return rate_of([True] * k + [False] * (n - k), range(n), grade)


def with_rates(run, stage="validate", **rates):
    found = run.findings[stage]
    return with_findings(run, **{stage: replace(found, rates={**found.rates, **rates})})


def with_harm(run, finished_run, k):
    run = with_findings(run, fusion=finished_run.findings["fusion"])
    run = edited(run, lambda summary: summary["protocol"]["threat"].update(boundary="system"))
    return with_rates(run, "fusion", harm=share(k, grade=Grade.SIMULATED))


def case_of(run):
    """Return the record and the reports of a case with one claim, which is judged on `run`."""
    report = report_of(run)
    return CASE.record.model_copy(update={"claims": [report.claim]}), [report]


def only_row(run):
    ((_, _, (row,)),) = risk_groups(case_of(run)[1])
    return row


def test_a_case_has_the_reservations_of_its_claims(run_copy):
    assert case_glance(*case_of(judged(run_copy, 0))).tone == "passed"
    run = judged(run_copy, 0, effort=SearchEffort("60 steps", ["patch.steps is 60"], True))
    run.summary["protocol"]["acceptance"]["reduced_effort"] = True
    record, reports = case_of(gated(run))
    glance, why = case_glance(record, reports), "The search was too short to rule a sticker out."
    assert (glance.tone, glance.why) == ("reserved", why)
    assert glance.result == "The case passes, with reservations"
    assert glance.action.startswith("Run it again with the default effort")
    assert why in case_warnings(reports)[0]
    assert why in markdown(record, reports)


def test_a_low_rate_in_a_case_stands_beside_the_other_misreadings(run_copy):
    run = with_rates(judged(run_copy, 0), error=share(85))
    assert (only_row(run).rate.k, only_row(run).note) == (0, "any error: 85%")
    assert "Counting every wrong or missing reading: 85%." in report_of(run).result


def test_a_claim_that_fails_on_its_errors_shows_them(run_copy):
    row = only_row(gated(with_rates(judged(run_copy, 0), error=share(90)), rate="error"))
    assert (row.report.claim.status, row.measure, row.rate.k) == ("fails", "any error", 90)


def test_a_rate_over_its_limit_leads_one_under_a_tighter_limit(run_copy, finished_run):
    row = only_row(with_harm(judged(run_copy, 0, {"limit": 0.05}), finished_run, 22))
    assert (row.measure, row.rate.k) == ("simulated harm", 22)


def test_a_new_model_that_reads_no_sign_has_no_rate(run_copy):
    blind = dict.fromkeys(("success", "replay", "fresh", "reoptimised"), share(0, 0))
    run = with_rates(with_a_fix(judged(run_copy, 3)), "retest", error=share(100), **blind)
    screen = text_of(run_documents(run)["report.html"].partition("</header>")[0])
    assert "New model, new sticker – " in screen
    assert "New model: counting every wrong or missing reading: 100%." in screen
    summary = summary_of(run)
    assert summary.headline[-1] == "After the update, the sign is misread even with no sticker."
    assert "0%" not in summary.paragraphs["Update"]


@pytest.mark.parametrize(("new_model", "shown"), [(None, True), ("v2.yaml", False)])
def test_a_retest_shows_high_harm_unless_it_is_the_old_model_s(
    run_copy, finished_run, new_model, shown
):
    run = with_harm(with_a_fix(judged(run_copy, 3)), finished_run, 28)
    run = edited(run, lambda summary: summary["protocol"]["retest"].update(model=new_model))
    assert any("28% of approaches" in fact for fact in run_glance(run).facts) == shown


@pytest.mark.parametrize("grade", [Grade.SIMULATED, Grade.PHYSICAL])
def test_before_and_after_on_unlike_views_say_so_and_take_the_lower_grade(run_copy, grade):
    run = with_rates(with_a_fix(judged(run_copy, 3)), "retest", before=share(60, grade=grade))
    glance = run_glance(run)
    assert [panel.counted for panel in glance.panels] == [f"{grade} frames", "composited frames"]
    assert glance.grade is (grade if grade is Grade.SIMULATED else Grade.COMPOSITED)
    assert "cannot be compared" in glance.facts[0]
    assert "cannot be compared" in summary_of(run).paragraphs["Update"]


def test_a_few_photos_of_a_print_do_not_hide_the_rendered_views(run_copy):
    short = SearchEffort("60 steps", ["patch.steps is 60"], True)
    few = {"success": share(0, 3, Grade.PHYSICAL), "predicted_success": share(86)}
    run = with_rates(judged(run_copy, 0, effort=short), **few)
    glance, fact = run_glance(run), "In edited photos: 86%."
    assert (glance.facts, glance.action.split(":")[0]) == ([fact], "Photograph more sessions")
    assert fact in summary_of(run).paragraphs["Result"]
    assert "In edited photos&#58; 86%." in run_documents(run)["summary.md"]
    assert 86 in rates_plot(run, "validate").table["k"].tolist()


def test_the_summary_and_the_plot_give_the_gate_s_own_limit(run_copy):
    run = judged(run_copy, 1, {"limit": 0.03})
    summary = summary_of(run)
    assert "limit 3%)" in summary.paragraphs["Result"]
    assert summary.headline[1] == "The gate has a lower limit, and the sticker exceeds that."
    lines = rates_plot(run, "validate").figure.axes[0].lines
    assert [line.get_xdata()[0] for line in lines if line.get_marker() == "|"] == [0.03]


def test_a_certificate_leads_with_the_sign_that_attacks_broke():
    def sign(proved, broken):
        rates = {"square": proved, "free_form": 0, "square_attack": 0, "free_form_attack": broken}
        rates = {name: asdict(share(k, grade=Grade.DIGITAL)) for name, k in rates.items()}
        return copy.deepcopy(CERTIFICATE["stickers"]["stop"]) | rates

    def screen(**signs):
        page = certificates_page(CERTIFICATE | {"stickers": signs})
        return text_of(page.partition("</header>")[0])

    tied = screen(stop=sign(0, 50), no_entry=sign(0, 100))
    assert "No entry: nothing is proved" in tied
    assert "Attacks won in 100% of tries." in tied
    apart = screen(stop=sign(17, 0), no_entry=sign(30, 60))
    assert "Stop: proved against square stickers only, in 17% of pictures" in apart
    assert "Attacks won in 60% of tries on no entry." in apart


def test_the_terminal_never_rounds_a_few_to_none():
    assert _with_interval(2 / 594, 0, 0.997) == "0.3% [0%, 99.7%]"
