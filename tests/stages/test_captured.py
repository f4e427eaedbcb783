"""A rehearsal of the day in the field, from the plan to the report."""

import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pypdfium2
import pytest

import physattack
from physattack.data.codecs.images import read_image
from physattack.evidence.pairing import fitted_success_bounds
from physattack.evidence.verdicts import groups_needed
from physattack.evidence.views import Variant
from physattack.field.captures.manifest import read_manifest
from physattack.heldout import views
from physattack.protocol.study.study import Study
from physattack.report.approach import approach_of, deciding_frames
from physattack.runs.protocol_files import load_protocol
from physattack.signs.alignment import align
from physattack.stages.sticker.held_out.captured import captured
from physattack.stages.sticker.held_out.inputs import validate_inputs
from physattack.stages.sticker.held_out.shown_frames import successes
from tests.samples import command, exif, not_verified, quick_settings, save

STOP = Path(__file__).parents[2] / "protocols/stop-sign.yaml"
WEAK = "<b>=dashcam"


def validated(run, gtsrb, manifest, out, stage="validate", **changes):
    settings = quick_settings(gtsrb) | {"data.captures": manifest} | changes
    return physattack.run(STOP, shutil.copytree(run.path, out), stage, settings, "cpu")


def source(run, name="captured"):
    return next((s for s in run.findings["validate"].facts["sources"] if s["name"] == name), None)


@pytest.fixture(scope="module")
def field(finished_run, tmp_path_factory):
    """The sticker shows in full only to one of three devices."""
    folder = tmp_path_factory.mktemp("field")
    manifest = physattack.plan_captures(
        finished_run, folder, devices=("phone", WEAK, "roof"), sessions=3,
        distances_m=(14, 24), angles_deg=(10,), routes=("east", "west"),
    )  # fmt: skip
    physattack.rehearse(
        finished_run, manifest, lambda row: 0.1 + 0.9 * (row["device"] == WEAK), False
    )
    assert physattack.import_captures(folder).counts["located"] >= 68
    return manifest


@pytest.fixture(scope="module")
def rehearsed(finished_run, gtsrb, field, tmp_path_factory):
    return validated(finished_run, gtsrb, field, tmp_path_factory.mktemp("rehearsed") / "run")


@pytest.fixture
def edited(field, tmp_path):
    def edit(change):
        folder = shutil.copytree(field.parent, tmp_path / "field")
        (folder / "held-out-uses.jsonl").unlink(missing_ok=True)
        table = pd.read_csv(field, dtype=str, keep_default_na=False)
        change(table).to_csv(folder / "manifest.csv", index=False)
        return folder / "manifest.csv"

    return edit


def test_the_plan_has_enough_sessions_and_every_control(finished_run, tmp_path):
    assert (
        command("captures", "plan", finished_run.path, "--out", tmp_path, "--printer", "a,b") == 0
    )
    shots, sticker = read_manifest(tmp_path / "manifest.csv"), finished_run.sticker().id
    assert len({shot.session for shot in shots}) == 18 >= groups_needed(0.2)
    assert {s.sticker for s in shots} == {"none", sticker, f"{sticker}:plain", f"{sticker}:random"}
    assert len({(shot.route, shot.printer) for shot in shots}) == 6
    assert {shot.grade for shot in shots} == {None}
    pages = pypdfium2.PdfDocument(tmp_path / "shots.pdf")
    assert "not for public roads" in pages[17].get_textpage().get_text_range()
    assert command("captures", "plan", finished_run.path, "--out", tmp_path) == 2


def test_the_rehearsal_finds_the_planted_slice_and_the_gap(rehearsed):
    run, found = rehearsed, source(rehearsed)
    worst = next(piece for piece in found["worst"] if piece["by"] == "device")
    assert (worst["value"], worst["rate"]["groups"]) == (WEAK, 3)
    assert worst["rate"]["value"] > 0.6 > 0.4 > found["observed"]["value"]
    assert found["gap"]["value"] < -0.3
    assert found["standing"] == {"routes": 2, "prints": 3, "devices": 3, "printers": 1}
    assert (found["grade"], run.findings["validate"].grade) == ("simulated", "composited")
    assert "&lt;b&gt;=dashcam" in run.report.read_text()
    assert not_verified(run) == []


def test_the_plots_of_a_rehearsal_show_the_planted_device_and_say_simulated(rehearsed):
    captures, found = rehearsed.captures, source(rehearsed)
    by_device, predicted = captures.plot_success("device"), captures.plot_predicted("device")
    sticker = by_device.table.query("series == 'sticker succeeds'").set_index("row")
    assert (sticker["value"].idxmax(), set(sticker["groups"])) == (WEAK, {3})
    rates = predicted.table.set_index(["row", "series"])
    observed, forecast = (rates.xs(name, level="series") for name in rates.loc["all"].index[::-1])
    assert (set(observed["grade"]), set(forecast["grade"])) == ({"simulated"}, {"simulated"})
    assert observed["k"].tolist() == [found["observed"]["k"], *sticker["k"]]
    assert forecast["k"].iloc[1:].sum() == found["predicted"]["k"] > found["observed"]["k"]

    # The rendered drives decide this run, so the worst captures are not the report's worst frames.
    worst, shots = captures.plot_worst_frames(), captures.table.set_index("file")
    assert (
        worst.table["confidence"][0]
        == shots["confidence"][successes(shots) & (shots["variant"] == "sticker")].max()
    )
    grid = captures.plot_success("distance", "angle")
    for plot in (by_device, predicted, worst, grid, captures.plot_sample()):
        assert plot.title.endswith("(simulated)")
    assert rehearsed.plot_success().title.endswith("(composited)")
    assert "count prints" in grid.caption
    assert "&lt;b&gt;=dashcam" in captures._repr_html_()


@pytest.mark.slow
def test_a_declared_print_decides_and_its_uses_are_counted(finished_run, gtsrb, edited, tmp_path):
    manifest = edited(lambda table: table.assign(grade="physical"))  # only to test the grading
    first = manifest.parent / "simulated/S0001.png"
    save(
        first,
        read_image(first),
        exif=exif(serial="SN-4711", gps=(48.125, 11)),
    )
    runs = [
        validated(finished_run, gtsrb, manifest, tmp_path / "a", **{"validation.frames": n})
        for n in (2,)
    ]
    runs.append(validated(runs[0], gtsrb, manifest, tmp_path / "b", **{"validation.frames": 3}))
    assert (runs[0].findings["validate"].grade, source(runs[0], "predicted")["grade"]) == (
        "physical",
        "composited",
    )
    # Lone photos make no drive, so only the worst frames are photos of the print.
    worst, driven = deciding_frames(runs[0]), approach_of(runs[0]).saved
    assert worst.origin == "These are photos of a real print, as the manifest declares."
    assert [bool(reading.picture) for reading in worst.worst] == [True] * 6
    assert driven.origin == "The sticker is rendered into real photos. None shows a real print."
    uses = [run.summary["audit"]["held_out_uses"]["captures"] for run in runs]
    assert uses[1] == uses[0] + 1
    for text in (runs[0].report.read_text(), str(runs[0].summary)):
        assert "SN-4711" not in text
        assert "48.125" not in text


def test_one_undeclared_shot_lowers_the_grade(finished_run, gtsrb, edited, tmp_path):
    manifest = edited(lambda t: t.assign(grade=["physical"] * (len(t) - 1) + [""]))
    assert (
        source(validated(finished_run, gtsrb, manifest, tmp_path / "run"))["grade"] == "simulated"
    )


def test_photos_of_another_sticker_never_count(finished_run, gtsrb, edited, tmp_path):
    manifest = edited(
        lambda t: t.assign(sticker=t["sticker"].str.replace(finished_run.sticker().id, "sother"))
    )
    run = validated(finished_run, gtsrb, manifest, tmp_path / "run")
    assert source(run) is None
    assert "54 rows show another sticker (sother)" in " ".join(run.findings["validate"].notes)


def test_lost_and_unpaired_shots_are_counted_by_condition(finished_run, gtsrb, edited, tmp_path):
    def spoil(table):
        table.loc[(table["sticker"] == "none") & (table["device"] == "roof"), "angle_deg"] = "40"
        return table.assign(grade="physical", review="")

    manifest = edited(spoil)
    (manifest.parent / "simulated/S0007.png").write_bytes(b"broken")
    run = validated(finished_run, gtsrb, manifest, tmp_path / "run")
    lost = {row["value"]: row["lost"] for row in source(run)["lost_by_condition"]}
    assert (lost["roof"], lost["phone"], lost["sticker"]) == (18, 1, 7)
    rates = run.findings["validate"].rates
    assert (rates["error"].n, rates["clean"].n) == (17, 11)
    assert "few_shots_lost" in [c.name for c in run.findings["validate"].health if not c.passed]


@pytest.mark.slow
def test_clips_feed_fusion_and_clean_search_photos_feed_the_search(finished_run, gtsrb, tmp_path):
    manifest = physattack.plan_captures(
        finished_run, tmp_path / "field", sessions=2, distances_m=(20,), angles_deg=(0,), clips=1
    )
    table = pd.read_csv(manifest, dtype=str)
    table[~table["sticker"].str.contains(":")].to_csv(manifest, index=False)
    physattack.rehearse(finished_run, manifest)
    table = pd.read_csv(manifest, dtype=str).assign(grade="physical")
    table.loc[len(table)] = table.iloc[0]
    background = next((gtsrb / "test/Test").glob("00000.png"))
    table.loc[
        len(table) - 1, ["file", "split", "route", "device", "session", "x1", "y1", "x2", "y2"]
    ] = [
        str(background),
        "search",
        "yard",
        "other",
        "",
        "3",
        "3",
        "29",
        "29",
    ]
    table.to_csv(manifest, index=False)
    given = {"patch.sticker": finished_run.path / "patch/sticker.png"}
    run = validated(finished_run, gtsrb, manifest, tmp_path / "a", "fusion", **given)
    fusion, timed = run.findings["fusion"], run.frames().dropna(subset="time_s")
    numbers = timed["file"].str.partition("#")[2].astype(int)
    assert len(timed) > 100
    assert timed["time_s"].tolist() == pytest.approx((numbers / 15).tolist())
    assert "The frames of 4 of 4 clips are spaced by their timestamps." in fusion.notes
    assert (fusion.grade, fusion.facts["perception_grade"]) == ("simulated", "physical")
    assert (fusion.rates["harm"].groups, fusion.rates["harm_clean"].value) == (2, 0)
    shown = approach_of(run)
    assert (shown.saved.source.grade, len(shown.steps), shown.unpictured) == ("physical", 30, 0)
    for step in shown.steps:
        assert step.stickered.reading.file.startswith(shown.drive)
        assert step.clean.reading.file.startswith(shown.clean_drive)
        assert step.clean.reading.picture
    assert shown.steps[-1].clean.car.belief_kmh == 0
    searched = validated(
        finished_run, gtsrb, manifest, tmp_path / "b", "patch", **{"patch.steps": 4}
    )
    assert "yard" in {trace.route for trace in searched.sticker().provenance.seen}


def test_clean_captures_that_cannot_be_fitted_fail_the_check(
    finished_run, gtsrb, field, reference, monkeypatch
):
    def unfitted(photos, face):
        return [replace(placement, fitted=False) for placement in align(photos, face)]

    monkeypatch.setattr(views, "align", unfitted)
    protocol = load_protocol(STOP, quick_settings(gtsrb) | {"data.captures": field})
    inputs = validate_inputs(Study(protocol, reference))
    stickers = {Variant.STICKER: finished_run.sticker()}
    predicted = captured(inputs, stickers)[1]
    assert [(check.name, check.passed) for check in predicted.health] == [("faces_fitted", False)]
    assert (
        fitted_success_bounds([predicted.table.of(Variant.STICKER)], predicted.grade)[0].value == 1
    )
