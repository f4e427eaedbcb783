"""What each kind of page shows before any scrolling, and that its charts can be read."""

import json
import shutil
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from matplotlib.path import Path as Outline
from matplotlib.text import Text
from matplotlib.transforms import Affine2D, Bbox

from physattack.evidence.findings import Finding, Legend, SearchEffort
from physattack.evidence.rates import Grade, rate_of
from physattack.evidence.views import banded
from physattack.protocol.case_file import Accepted
from physattack.report import driving, figures
from physattack.report.case import case_documents
from physattack.report.certificates import certificates_page
from physattack.report.documents import documents_check, publish
from physattack.report.frames import DistanceBand
from physattack.report.page import CASE_LINK, run_documents
from physattack.report.run_glance import run_glance
from physattack.report.words import plain_reason
from physattack.runs.cases.saved_case import ClaimResult, SavedCase, Update
from physattack.runs.gate.decision import decide
from physattack.runs.storage.life_cycle import RUN as RUN_KIND
from physattack.runs.storage.results import SavedRun
from tests.browser import first_screens, needs_chromium
from tests.report.test_case_document import STORED, TODAY, of_240, text_of
from tests.report.test_cover import FULL, planted, with_findings

MOST_WORDS = 80
DETECTOR = SavedRun(STORED.parent / "35a886c/detector")
CERTIFICATE = json.loads((STORED / "certificate/certificates.json").read_text())


def gated(run, **gate):
    """Return the run with these settings of its gate, and with the result that they give."""
    protocol = run.summary["protocol"]
    protocol = protocol | {"gate": protocol["gate"] | gate}
    protocol["threat"] = protocol["threat"] | {"boundary": "pipeline"}
    run = SavedRun.unsaved(run.path, run.summary | {"protocol": protocol})
    return SavedRun.unsaved(run.path, run.summary | {"gate": vars(decide(run))})


def judged(path, sticker, gate=(), **planting):
    """Return a run in which only the planted sticker bears on the gate."""
    run = planted(path, sticker, **planting)
    asset = replace(run.findings["asset"], health=[])
    return gated(with_findings(run, asset=asset), min_clean_slice=0, **dict(gate))


def with_a_fix(run):
    """Add a retest in which neither the old sticker nor a new one works."""
    rates = run.findings["validate"].rates
    none = rates["control_random"]
    rates = rates | {"before": rates["success"]}
    rates |= dict.fromkeys(("success", "error", "replay", "fresh", "reoptimised"), none)
    facts = {"model": "v2", "replayed": "old", "ranked": ["fresh", "replay"], "sources": []}
    for name in ("fresh", "replay"):
        run.sticker().save(run.path / "retest" / f"{name}.png")
    retest = Finding(rates, "success", 0.2, facts=facts, legend=Legend.INTACT, effort=FULL)
    return with_findings(run, retest=retest)


def six_risks(folder):
    """Return a case with a baseline, a certificate, six risks and a claim that holds."""
    case = SavedCase(shutil.copytree(STORED / "case", folder))
    run = SavedRun(shutil.copytree(STORED / "run", folder / "cells/fooled"))
    first = case.record.claims[0]
    update = Update(was="holds", direction="worse", shown=[], before={"success": of_240(12)})
    claims = [first.model_copy(update={"status": "holds", "accepted": None, "update": update})]
    for number, kmh in enumerate((30, 50, 60, 70, 80, 100)):
        accepted = Accepted(reason="Why.", up_to=1, until=TODAY) if number > 3 else None
        sign = {"sign": f"speed_limit_{kmh}", "name": f"claim {kmh}", "run": "cells/fooled"}
        result = dict(ClaimResult.of(run, accepted, TODAY)) | {"accepted": accepted}
        claims.append(first.model_copy(update=result | sign | {"update": update}))
    stated = case.record.case.model_copy(update={"claims": case.record.case.claims * 7})
    changes = {"claims": claims, "case": stated, "baseline": case.record.model}
    case.__dict__["record"] = case.record.model_copy(update=changes)
    return case


@needs_chromium
def test_each_first_screen_has_the_reading_rate_result_grade_and_action(
    finished_run, passed_run, run_copy, tmp_path
):
    def page(run):
        return run_documents(run)["report.html"]

    def failed():
        return with_findings(judged(run_copy, 3), fusion=finished_run.findings["fusion"])

    composited = "Evidence: composited."
    expected = [  # the page, its count of pictures, and what it must say
        (page(judged(run_copy, 0)), 1, "in 0% of frames", "gate: passed No sticker", composited,
         "Next: Try other signs"),
        (page(passed_run), 1, "in 0% of frames", "passed, with reservations", "too short",
         "Evidence: simulated.", "Next: Run it again with the default effort"),
        (page(failed()), 1, "Stop sign read as “yield” in 60% of frames", "gate: failed",
         composited, "Next: Run physattack fix"),
        (page(judged(run_copy, 0, drives=4)), 1, "in 0% of frames", "undecided Not a pass:",
         "95% interval 0–60%", composited, "Next: Add test drives"),
        (page(with_a_fix(judged(run_copy, 3))), 2, "read as “yield” in 60%", "gate: failed",
         "Before the fix Old model, old sticker 60%", "After the fix New model, new sticker 0%",
         composited, "Next: Change to v2"),
        (page(DETECTOR), 1, "Stop sign missed in 100% of frames", "gate: undecided", composited,
         "Next: Add test drives"),
        (certificates_page(CERTIFICATE), 2, "Stop: proved against square stickers only",
         "One square 100% proved", "Any shape 0% proved", "Only partly proved",
         "Evidence: digital.", "Next: Test what"),
        (case_documents(six_risks(tmp_path / "case"))["report.html"], 6, "The case fails",
         "4 claims fail limit 30", "2 accepted risks limit 80", "limit 100", "5% 100%",
         "1 claim holds", "Evidence: simulated.", "Next: Run physattack fix"),
    ]  # fmt: skip
    files = {tmp_path / f"{number}.html": row for number, row in enumerate(expected)}
    for file, (html, *_) in files.items():
        file.write_text(html, encoding="utf-8")
    for file, words, pictures in first_screens(list(files)):
        _, count, *phrases = files[file]
        screen = " ".join(words)
        assert [phrase for phrase in phrases if phrase not in screen] == [], screen
        assert (pictures, len(words) <= MOST_WORDS) == (count, True), screen


@pytest.mark.parametrize(
    ("sticker", "gate", "tone", "why", "action"),
    [
        (0, {"min_grade": "physical"}, "undecided", "not realistic enough", "captures plan"),
        (0, {"limit": 0.035}, "undecided", "too few drives", "Add test drives"),
        (0, {"min_clean": 1.0}, "failed", "signs that have no sticker", "Check the model card"),
        (3, {"limit": 0.99}, "reserved", "fools the model", "physattack fix"),
    ],
)
def test_the_first_screen_follows_the_gate_where_the_sticker_s_verdict_differs(
    run_copy, sticker, gate, tone, why, action
):
    glance = run_glance(judged(run_copy, sticker, gate))
    assert (glance.tone, why in glance.why, action in glance.action) == (tone, True, True)
    assert glance.panels[0].limit == gate.get("limit", 0.2)


def test_a_pass_on_a_short_search_has_reservations(run_copy):
    run = planted(run_copy, 0, effort=SearchEffort("60 steps", ["patch.steps is 60"], True))
    run.summary["gate"]["status"] = "passed"
    assert run_glance(run).result.endswith("passed, with reservations")


def test_a_low_rate_at_one_goal_stands_beside_the_other_misreadings(run_copy):
    run = judged(run_copy, 0)
    validate = run.findings["validate"]
    run = with_findings(
        run, validate=replace(validate, rates={**validate.rates, "error": of_240(120)})
    )
    assert run_glance(run).facts == ["Counting every wrong or missing reading: 50%."]


def test_a_limit_is_never_rounded(run_copy):
    run = planted(run_copy, 0, threshold=0.035)
    run.summary["protocol"]["patch"]["max_area"] = run.summary["protocol"]["acceptance"][
        "success"
    ] = 0.035
    page = text_of(run_documents(run)["report.html"])
    assert "limit 3.5%)" in page
    assert "a sticker on up to 3.5% of the face" in page


def test_a_reason_names_no_stage():
    assert plain_reason("success in validate is 9.0% [1.0%, 20.5%], 9/100") == (
        "the success of the sticker on held-out drives is 9.0% (95% interval 1.0% to 20.5%), 9/100"
    )


def test_a_claim_s_run_links_to_its_case_and_still_verifies_elsewhere(tmp_path):
    (folder,) = shutil.copytree(STORED / "case", tmp_path / "case").glob("cells/*")
    assert CASE_LINK in publish(folder).read_text("utf-8")
    moved = shutil.copytree(folder, tmp_path / "moved")
    assert documents_check(moved, RUN_KIND).passed
    assert CASE_LINK not in publish(moved).read_text("utf-8")


def outline(text):
    """Return the corners of a label, which may be turned."""
    box, angle = text.get_window_extent(), text.get_rotation()
    text.set_rotation(0)
    width, height = text.get_window_extent().size
    turned = Affine2D().rotate_deg(angle).translate(*box.corners().mean(0))
    return turned.transform_path(Outline.unit_rectangle().transformed(
        Affine2D().translate(-0.5, -0.5).scale(width, height)
    ))  # fmt: skip


@pytest.fixture
def collisions(monkeypatch):
    """For each chart that is finished, the labels that overlap or leave the picture."""
    charts, drawn, draw = [], [], Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text():
            drawn.append(text)
        draw(text, renderer)

    def inspect(figure):
        drawn.clear()
        figure.draw_without_rendering()
        frame = Bbox(figure.bbox.get_points()).padded(1)
        labels = [(text.get_text(), outline(text)) for text in dict.fromkeys(drawn)]
        cut = [name for name, at in labels if not all(frame.contains(*p) for p in at.vertices)]
        pairs = combinations(labels, 2)
        charts.append(cut + [(a, b) for (a, at), (b, to) in pairs if at.intersects_path(to)])
        return b"<svg/>"

    monkeypatch.setattr(Text, "draw", record)
    monkeypatch.setattr(figures, "as_svg", inspect)
    return charts


def test_no_labels_overlap_in_any_chart_of_those_pages(finished_run, passed_run, collisions):
    pages = [run_documents(run)["report.html"] for run in (finished_run, passed_run, DETECTOR)]
    pages.append(certificates_page(CERTIFICATE))
    assert len(collisions) == sum(page.count("base64,PHN2Zy8+") for page in pages) > 30
    assert [labels for labels in collisions if labels] == []


def test_no_labels_overlap_with_every_band_of_distance_and_a_long_search(collisions):
    rate = rate_of([True] * 1200, None, Grade.SIMULATED)
    names = banded(
        DETECTOR.table("validate", "simulated").assign(
            distance_m=lambda t: np.linspace(1, 90, len(t))
        )
    )["distance"].unique()
    steps = [{"passes": 150_000 * n, "successes": [n] * 8} for n in range(8)]
    budgets = np.array([1, 2, 4, 8, 10, 12, 14, 16]) / 255
    rates = dict.fromkeys(("success", "robust_accuracy", "noise"), vars(rate))
    curve = {
        "norm": "linf",
        "convergence": steps,
        "points": [{"budget": b} | rates for b in budgets],
    }
    with figures.matplotlib.rc_context(figures.STYLE):
        driving.success_by_distance(
            [DistanceBand(n, {"sticker": rate}, rate) for n in names], 0.2, True
        )
        figures.convergence(curve)
        figures.accuracy_curve(curve)
        crowded = figures.new_axes("", "")
        crowded.set_xticks([0, 0.01, 1], ["first", "second", "third"])
        figures.finished(crowded)
    assert collisions == [[], [], [], [("first", "second")]]
