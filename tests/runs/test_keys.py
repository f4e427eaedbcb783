"""Every key and every named file outdates exactly the stages that depend on it."""

import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

import physattack
from physattack.driving.safeguards import SAFEGUARDS
from physattack.files import digest
from physattack.protocol.checking import dotted_keys
from physattack.protocol.study.study import Study
from physattack.runs.engine import audit
from physattack.runs.engine.keys import content_of, stage_keys
from physattack.runs.engine.planning import stage_inputs
from physattack.runs.protocol_files import load_protocol
from physattack.runs.run import load_baseline
from physattack.signs.faces import FACES
from physattack.stages.protocols import protocol_schema
from physattack.stages.registry import stages
from tests.conftest import ROOT
from tests.samples import biased_card, importing_card, quick_settings, save, write_frames

STOP = ROOT / "protocols/stop-sign.yaml"
NONE, ALL = set(), set(stages())
ATTACKS = ALL - {"asset"}
PIXELS = {"digital", "transforms"}
HELD_OUT = {"validate", "fusion", "retest"}
STICKER = {"patch"} | HELD_OUT
WEAR = {"wear"}
SIGN = STICKER | WEAR
CAMERA = {"transforms"} | SIGN
THREAT = ATTACKS - WEAR
ANY_ATTACK = {"digital.attacks": []}
TRANSFER = ANY_ATTACK | {"threat.knowledge": "transfer"}


def keys_of(settings):
    protocol = load_protocol(STOP, settings)
    model = physattack.load_model(protocol.model)
    return stage_keys(stage_inputs(Study(protocol, model, load_baseline(protocol, model))))


def outdated(old, new):
    return {name for name in stages() if old[name] != new[name]}


@pytest.fixture
def files(tmp_path, gtsrb, finished_run, drawn):
    shutil.copytree(gtsrb, tmp_path / "data")
    shutil.copytree(finished_run.path, tmp_path / "earlier")
    (tmp_path / "camera.yaml").write_text("focal_length_px: 1400")
    (tmp_path / "weather.yaml").write_text("glare: 0.1")
    (tmp_path / "printer.yaml").write_text("inks: [white, black]")
    (tmp_path / "policy.py").write_text("from limits import KMH\ndef policy(seen): return KMH")
    (tmp_path / "limits.py").write_text("KMH = 0")
    Image.fromarray(FACES["stop"].draw(128)).save(tmp_path / "face.png")
    save(tmp_path / "shot.png", drawn[0].pixels)
    (tmp_path / "manifest.csv").write_text(
        "file,sign,sticker,device,route,x1,y1,x2,y2\nshot.png,stop,none,phone,yard,3,3,29,29"
    )
    write_frames(tmp_path / "frames")
    importing_card(tmp_path / "other")
    importing_card(tmp_path / "smoothed", "smoothing_sigma: 0.1\nsmoothing_samples: 2")
    return tmp_path


def changes(files, random):
    """Per key: a new value, the stages that depend on it, and any setting that it needs."""
    other = files / "other/card.yaml"
    targeted = {"threat.goal": "targeted", "threat.target": "yield"}
    transfer = TRANSFER | {"threat.surrogates": "reference"}

    def share():
        return round(random.uniform(0.31, 0.39), 3)

    def count():
        return random.randint(17, 19)

    table = {
        "format_version": ("1", NONE),
        "seed": (count(), ATTACKS),
        "model": ("reference-hardened", ALL),
        "asset.sign": ("yield", {"asset"} | SIGN, {"data.tracks": ""}),
        "asset.artwork": (files / "face.png", SIGN, {"asset.size_mm": 900}),
        "asset.face": ("us", SIGN),
        "asset.size_mm": (750, SIGN),
        "asset.reject_below": (share(), ALL),
        "asset.plausible_accuracy": (share(), {"asset"}),
        "data.tracks": ("", {"asset"} | SIGN),
        "data.test": ("", {"asset"} | PIXELS),
        "data.shared_device": (False, {"asset"} | HELD_OUT),
        "data.captures": (files / "manifest.csv", {"asset"} | HELD_OUT),
        "data.captures_share_device": (
            True, {"asset"} | HELD_OUT, {"data.captures": files / "manifest.csv"},
        ),
        "data.frames": (files / "frames", {"asset"} | SIGN),
        "data.sealed": (files / "data/tracks", NONE),  # only a sign-off reads it
        "data.focal_length_px": (100 * count(), HELD_OUT),
        "threat.goal": ("confidence", THREAT),
        "threat.target": ("no_entry", THREAT, targeted),
        "threat.confidence": (share(), THREAT, {"threat.goal": "confidence"}),
        "threat.knowledge": ("scores", THREAT, ANY_ATTACK),
        "threat.queries": (count(), PIXELS),
        "threat.surrogates": (other, THREAT, transfer),
        "threat.perturbation": ("pixels", {"asset"} | SIGN),
        "threat.boundary": ("pipeline", {"fusion"}),
        "harm.scenario": ("speeding", {"fusion"}),
        "harm.outcomes": ("wrong", ATTACKS),
        "harm.tolerance_kmh": (count(), {"fusion"}),
        "harm.braking_ms2": (share(), {"fusion"}),
        "acceptance.success": (share(), ALL),
        "acceptance.harm": (share(), {"fusion"}),
        "acceptance.reduced_effort": (True, NONE),
        "gate.stage": ("patch", NONE),
        "gate.rate": ("error", NONE),
        "gate.approved": (files / "earlier", NONE),
        "gate.ceiling": (0.9, {"fusion"}),
        "gate.min_grade": ("physical", NONE),
        "gate.history": (files / "history.jsonl", NONE),
        "digital.samples": (count(), {"asset"} | PIXELS),
        "digital.epsilons": ("4/255", PIXELS),
        "digital.goals": ("confidence", PIXELS),
        "digital.preset": ("thorough", PIXELS),
        "digital.attacks": ("pgd", PIXELS),
        "camera.devices": (files / "camera.yaml", CAMERA),
        "camera.weathers": (files / "weather.yaml", CAMERA),
        "camera.box_error": (0.1, CAMERA),
        "camera.placement_error_mm": (count(), SIGN),
        "camera.paper_brightness": (2, SIGN),
        "effort": ("thorough", THREAT, {"patch.steps": None, "patch.restarts": None}),
        "transforms.epsilon": ("4/255", {"transforms"}),
        "patch.pieces": (2, STICKER),
        "patch.keep_out_mm": ([[0, 0, 100, 100]], STICKER),
        "patch.keep_legend": (True, SIGN),
        "patch.printer": (files / "printer.yaml", STICKER),
        "patch.palette": (["white", "black"], STICKER),
        "patch.sticker": (files / "earlier/patch/sticker.png", STICKER),
        "patch.paper": ("letter", STICKER),
        "validation.simulated_drives": (count(), {"asset"} | HELD_OUT | WEAR),
        "wear.kinds": ("snow", WEAR),
        "wear.keep_legend": (True, WEAR),
        "wear.translucent_coverage": (share(), WEAR, {"wear.kinds": "shadow"}),
        "fusion.acceptable_cost.harm": (0.3, set()),
        "fusion.acceptable_cost.false_alarms": (0.3, set()),
        "fusion.acceptable_cost.needless_stops": (0.3, set()),
        "fusion.temperature": (2, {"fusion"}),
        "fusion.prefer": ("second_opinion", {"fusion"}),
        "fusion.policy": (f"{files}/policy.py:policy", {"fusion"}),
        "fusion.our_defaults": ("least_frames", {"fusion"}),
        "retest.baseline": (files / "earlier", STICKER),
        "retest.model": (other, {"retest"}),
    }  # fmt: skip
    alike = [
        ("gate", "limit margin min_clean min_clean_slice max_class_drop", share, NONE),
        ("digital", "l2 l1 l0 steps restarts", count, PIXELS),
        ("camera", "distance_m yaw_deg pitch_deg roll_deg speed_kmh", count, CAMERA),
        ("camera", "lane_offset_m height_m", share, CAMERA),
        ("transforms", "samples steps views", count, {"transforms"}),
        ("patch", "max_area curve", share, STICKER),
        ("patch", "min_feature_mm cells steps views restarts", count, STICKER),
        ("validation", "frames angle_tolerance_deg", count, HELD_OUT),
        ("validation", "distance_tolerance", share, HELD_OUT),
        ("wear", "coverage", share, WEAR),
        ("wear", "placements photos", count, WEAR),
        ("fusion", "latency_s braking_ms2 friction missed_detections", share, {"fusion"}),
        ("fusion", "speed_kmh frame_rate_hz detection_range_m", count, {"fusion"}),
        ("fusion", "only_speeds_kmh", count, {"fusion"}),
        ("fusion", "missed_run least_frames episodes", count, {"fusion"}),
    ]
    for section, names, value, affected in alike:
        table |= {f"{section}.{name}": (value(), affected) for name in names.split()}
    for name, safeguard in SAFEGUARDS.items():
        for setting in safeguard.__dataclass_fields__.values():
            usual, allowed = setting.default, setting.metadata["allowed"]
            if isinstance(usual, bool):
                value = not usual
            elif isinstance(usual, str):
                value = next(word for word in allowed if word != usual)
            else:
                step = 1 if isinstance(usual, int) else share() / 10
                value = usual + step if usual + step <= allowed[1] else usual - step
            key = f"fusion.{name}.{setting.name}"
            table[key] = (value, {"fusion"}, {key: usual})
    return table


@pytest.mark.slow
def test_each_key_outdates_exactly_the_stages_that_depend_on_it(files):
    table, keys = changes(files, random.Random(0)), set(dotted_keys(protocol_schema()))
    assert table.keys() == keys - {key.rpartition(".")[0] for key in keys}
    usual, wrong = quick_settings(files / "data"), {}
    plain = keys_of(usual)
    for key, (value, affected, *needs) in table.items():
        settings = usual | (needs[0] if needs else {})
        found = outdated(keys_of(settings) if needs else plain, keys_of(settings | {key: value}))
        wrong |= {key: found} if found != affected else {}
    assert wrong == {}


def turn(path):
    Image.open(path).rotate(180).save(path)


def rewrite(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new))


NEW_SLOPE = rewrite("0.00", "0.01")


@pytest.mark.parametrize(
    ("key", "named", "edited", "edit", "stages"),
    [
        ("model", "other/card.yaml", "other/card.yaml", rewrite("0.35", "0.36"), ALL),
        ("model", "other/card.yaml", "other/net.py", rewrite("(SLOPE)", "(SLOPE, False)"), ALL),
        ("model", "other/card.yaml", "other/layers.py", NEW_SLOPE, ALL),
        ("model", "smoothed/card.yaml", "smoothed/layers.py", NEW_SLOPE, ALL),
        ("threat.surrogates", "other/card.yaml", "other/layers.py", NEW_SLOPE, THREAT),
        ("retest.model", "other/card.yaml", "other/layers.py", NEW_SLOPE, {"retest"}),
        (
            "retest.model", "other/card.yaml", "other/card.yaml",
            rewrite("size", "training: {drives: [a]}\nsize"), {"retest"},
        ),
        ("fusion.policy", "policy.py:policy", "policy.py", rewrite("n KMH", "n 9"), {"fusion"}),
        ("fusion.policy", "policy.py:policy", "limits.py", rewrite("0", "9"), {"fusion"}),
        ("camera.devices", "camera.yaml", "camera.yaml", rewrite("1400", "60"), CAMERA),
        ("camera.devices", "camera.yaml", "camera.yaml", rewrite("focal", "# ok\nFocal"), NONE),
        ("camera.weathers", "weather.yaml", "weather.yaml", rewrite("0.1", "0.2"), CAMERA),
        ("patch.printer", "printer.yaml", "printer.yaml", rewrite(", black", ""), STICKER),
        ("asset.artwork", "face.png", "face.png", turn, SIGN),
        ("data.captures", "manifest.csv", "shot.png", turn, {"asset"} | HELD_OUT),
        (
            "data.captures", "manifest.csv", "manifest.csv", rewrite("yard", "lane"),
            {"asset"} | HELD_OUT,
        ),
        ("data.test", "data/test", "Test/00000.png", turn, {"asset"} | PIXELS),
        ("data.test", "data/test", "00035.png", turn, {"asset"}),
        ("data.tracks", "data/tracks", "00000_00003.ppm", turn, {"asset"} | HELD_OUT | WEAR),
        ("data.tracks", "data/tracks", "00001_00003.ppm", turn, {"asset"} | SIGN),
    ],
)  # fmt: skip
@pytest.mark.slow
def test_each_named_file_outdates_exactly_the_stages_that_depend_on_it(
    files, key, named, edited, edit, stages
):
    settings = quick_settings(files / "data") | {"asset.size_mm": 900, key: f"{files}/{named}"}
    settings |= TRANSFER if key == "threat.surrogates" else {}
    old = keys_of(settings)
    edit(next(files.rglob(edited)))
    assert outdated(old, keys_of(settings)) == stages


def test_new_weights_a_given_sticker_and_a_baseline_count_by_their_content(files):
    usual = quick_settings(files / "data")
    old = keys_of(usual | {"model": biased_card(files, 0, 1)})
    assert outdated(old, keys_of(usual | {"model": biased_card(files, 0, 2)})) == ALL

    patch = files / "earlier/patch"
    uses = [{"patch.sticker": patch / "sticker.png"}, {"retest.baseline": patch.parent}]
    olds = [keys_of(usual | use) for use in uses]
    for suffix in ("png", "json"):
        shutil.copy(patch / f"random.{suffix}", patch / f"sticker.{suffix}")
    for old, use in zip(olds, uses, strict=True):
        assert outdated(old, keys_of(usual | use)) == STICKER


def test_an_upgrade_outdates_only_the_stages_whose_version_it_raises(gtsrb, monkeypatch):
    old = keys_of(quick_settings(gtsrb))
    monkeypatch.setattr(audit, "versions", lambda: {"physattack": "9", "source": "other"})
    assert keys_of(quick_settings(gtsrb)) == old
    monkeypatch.setitem(stages(), "validate", replace(stages()["validate"], version=99))
    assert outdated(old, keys_of(quick_settings(gtsrb))) == HELD_OUT


@pytest.mark.parametrize("value", [Path("sticker.png"), print], ids=["path", "function"])
def test_an_input_that_could_change_under_the_same_key_is_refused(value):
    with pytest.raises(TypeError, match="no cache key"):
        content_of({"inputs": [value]}, {})


def test_the_search_s_inputs_keep_their_form(reference):
    """A rename or a new field that changes this supersedes every user's sticker."""
    study = Study(load_protocol(STOP, {"data.tracks": ""}), reference)
    form = digest(content_of(stages()["patch"].inputs(study), {reference: "the model"}))[:16]
    assert (stages()["patch"].version, form) == (13, "ee2cb3860b5704e5")
