"""Ways round the gate that need no weak search: each must be closed."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

import physattack
from physattack.api.requests import retest_settings
from physattack.data.photos import Photo
from physattack.errors import InputError
from physattack.evidence.findings import not_tested
from physattack.evidence.pairing import fitted_success_bounds, short_drives_bound, success_rate
from physattack.evidence.rates import Grade, clopper_pearson
from physattack.files import digest
from physattack.heldout.prints import PAPER_IN_HEADLIGHTS
from physattack.protocol.study.study import Study
from physattack.runs.batches.case import CasePlan
from physattack.runs.gate.comparability import trial_digest
from physattack.runs.gate.decision import decide
from physattack.runs.harness import job_settings
from physattack.runs.protocol_files import load_protocol
from physattack.runs.storage.results import SavedRun
from tests.conftest import ROOT
from tests.runs.gate.test_case import write_case
from tests.samples import PASSING, command, edit_json, failed_checks, importing_card, write_tracks

STORED = ROOT / "tests/formats/1/bb1dbc3"


def with_settings(run, settings, path=None, **parts):
    protocol = load_protocol(run.path / "protocol.yaml", settings).model_dump(mode="json")
    return SavedRun.unsaved(path or run.path, run.summary | {"protocol": protocol} | parts)


def test_a_stored_card_with_a_relative_path_needs_consent_too(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    importing_card(run / "held")
    threat = {"knowledge": "transfer", "surrogates": ["held/card.yaml"]}

    def forge(summary):
        summary["protocol"]["threat"] |= threat
        summary["audit"]["protocol_sha256"] = digest(summary["protocol"])

    edit_json(run / "summary.json", forge)
    written = yaml.safe_load((run / "protocol.yaml").read_text())
    written["threat"] |= threat
    (run / "protocol.yaml").write_text(yaml.safe_dump(written))
    with pytest.raises(InputError, match="--allow-code"):
        retest_settings(run, {}, False)


def test_a_run_whose_protocol_was_edited_cannot_be_compared(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    edit_json(run / "summary.json", lambda saved: saved["protocol"]["gate"].update(margin=0.9))
    with pytest.raises(InputError, match="protocol: It does not have its recorded hash"):
        physattack.compare(run, STORED / "run")


def test_a_baseline_that_shares_no_claim_is_refused(tmp_path):
    file = write_case(tmp_path, "protocol: protocol.yaml\nclaims: [{sign: stop, max_area: 1.99%}]")
    with pytest.raises(InputError, match="nothing could be compared"):
        CasePlan.read(file, {}, None, STORED / "case")


@pytest.mark.parametrize(
    ("settings", "same"),
    [
        ({"gate.margin": 0.3, "gate.ceiling": 0.5, "fusion.episodes": 7}, True),
        ({"gate.limit": 0.5}, False),
    ],
)
def test_only_another_requirement_makes_a_sign_off_a_new_trial(settings, same):
    run = physattack.open_run(STORED / "run")
    before, after = (load_protocol(run.path / "protocol.yaml", s) for s in ({}, settings))
    assert (trial_digest(before, run.audit) == trial_digest(after, run.audit)) == same


def test_harm_that_was_asked_for_but_could_not_be_tested_is_a_doubt(passed_run):
    stages = passed_run.summary["stages"] | {"fusion": not_tested("No such harm.").to_json()}
    seconds, system = dict(passed_run.seconds), {"threat.boundary": "system"}
    asked = with_settings(passed_run, system, stages=stages, seconds=seconds | {"fusion": 0.0})
    assert decide(asked).status == "undecided"
    seconds.pop("fusion", None)
    left_out = decide(with_settings(passed_run, system, stages=stages, seconds=seconds))
    assert (left_out.status, "fusion was not tested" in left_out.reason) == ("passed", True)


def test_a_margin_holds_in_headlights(passed_run, passed_copy):
    table = pd.read_parquet(path := passed_copy / "validate/simulated-sweep.parquet")
    lit = table["paper_brightness"] == PAPER_IN_HEADLIGHTS
    table.assign(hit=table["hit"] | lit).to_parquet(path)
    decision = decide(with_settings(passed_run, {"gate.approved": passed_run.path}, passed_copy))
    assert (decision.status, "sticker in headlights" in decision.reason) == ("failed", True)


def test_single_frames_of_one_approach_cannot_outvote_the_full_drives():
    groups = [drive for drive in range(6) for _ in range(30)] + list(range(6, 106))
    views = pd.DataFrame({"group": groups, "clean": "correct"}).eval("hit = group < 6")
    assert success_rate(views, Grade.COMPOSITED).high < 0.2
    assert short_drives_bound(views).value == pytest.approx(60 / 160)
    assert short_drives_bound(views[views["hit"]]) is None


def test_init_refuses_options_that_a_card_would_ignore(tmp_path, capsys):
    card = ROOT / "physattack/shipped/reference.yaml"
    assert command("init", card, tmp_path, "--out", tmp_path / "out", "--size", 64) == 2
    assert "write its size in the card" in capsys.readouterr().err


def test_a_list_s_unknown_subset_is_refused(tmp_path):
    shutil.copy(ROOT / "tests/formats/1/simulated.png", tmp_path / "a.png")
    (tmp_path / "list.csv").write_text("file,label,subset\na.png,stop,fold 1\n")
    settings = {"data.test": tmp_path / "list.csv", "data.tracks": ""}
    with pytest.raises(InputError, match="split 'fold 1' is not"):
        physattack.run(ROOT / "protocols/stop-sign.yaml", tmp_path / "run", "asset", settings)


def test_photos_that_could_not_be_fitted_do_not_dilute_the_others():
    views = pd.DataFrame({"group": range(100), "clean": "correct"})
    views = views.eval("hit = group < 15").eval("aligned = group < 60")
    (bound,) = fitted_success_bounds([views], Grade.COMPOSITED)
    assert bound.value == pytest.approx(clopper_pearson(0.25, 60)[1])
    assert not fitted_success_bounds([views.assign(aligned=True)], Grade.COMPOSITED)


@pytest.mark.parametrize(("fitted", "highest"), [(11, 0.285), (0, 1)])
def test_photos_that_could_not_be_fitted_do_not_supply_the_drives_for_a_pass(fitted, highest):
    views = pd.DataFrame({"group": range(20), "clean": "correct", "hit": False})
    (bound,) = fitted_success_bounds([views.eval(f"aligned = group < {fitted}")], Grade.COMPOSITED)
    assert bound.value == pytest.approx(highest, abs=0.001)


def run_in_shadow(folder, shaded, stages, **settings):
    write_tracks(folder / "tracks", frames=12)
    for file in folder.rglob(shaded):
        pixels = np.array(Image.open(file))
        pixels[:, : pixels.shape[1] // 2] //= 4
        Image.fromarray(pixels).save(file)
    settings = PASSING | {"data.tracks": folder / "tracks", "patch.steps": 4} | settings
    return physattack.run(ROOT / "protocols/stop-sign.yaml", folder / "run", stages, settings)


@pytest.mark.slow
def test_photos_that_no_even_light_explains_cannot_carry_a_pass(tmp_path):
    wear = {"wear.kinds": ["tape"], "wear.placements": 4, "wear.coverage": [0.1]}
    run = run_in_shadow(tmp_path, "*.ppm", ["validate", "wear"], **wear)
    for finding in (run.findings["validate"], run.findings["wear"]):
        assert "faces_fitted" in failed_checks(finding)
        assert "fitted_photos_agree" in {bound.name for bound in finding.bounds}


@pytest.mark.slow
def test_a_drive_whose_last_frames_could_not_be_fitted_cannot_lower_the_harm(tmp_path):
    system = {"threat.boundary": "system", "fusion.episodes": 4}
    fusion = run_in_shadow(tmp_path, "*_0001?.ppm", ["fusion"], **system).findings["fusion"]
    assert "faces_fitted" not in failed_checks(fusion)
    assert {bound.name: bound.value for bound in fusion.bounds}["fitted_photos_agree"] == 1


def test_a_job_is_not_resumed_on_photos_that_are_cropped_in_another_way(reference):
    photo = Photo("a", np.zeros((40, 40, 3), np.uint8), 0, (9, 9, 30, 30))
    precropped = replace(photo, precropped=True)
    assert job_settings(reference, [photo]) != job_settings(reference, [precropped])


def test_another_way_of_cropping_the_test_set_is_scored_again(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)).save(
        tmp_path / "0.png"
    )
    keys = set()
    for columns in ("x1,y1,x2,y2", "Roi.X1,Roi.Y1,Roi.X2,Roi.Y2"):
        (tmp_path / "list.csv").write_text(f"file,label,{columns}\n0.png,stop,9,9,30,30\n")
        settings = {"data.tracks": "", "data.test": tmp_path / "list.csv"}
        protocol = load_protocol(ROOT / "protocols/stop-sign.yaml", settings)
        test_set = Study(protocol, physattack.load_model("reference")).test_set
        keys |= {test_set.cache_key, test_set.digest_of_first(1)}
    assert len(keys) == 4
