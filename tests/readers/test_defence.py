"""The manual's defence, round a classifier and round a detector."""

import pytest
import torch

import physattack
from physattack.attacks.goals import goal_for
from physattack.evidence.pairing import Outcome
from physattack.models.detection.toy import CLASSES, ToyDetector
from tests.conftest import ROOT
from tests.samples import documented_code, quick_settings

CODE = documented_code("extending", "A defence")
exec(CODE, documented := {})
RejectLowScores = documented["RejectLowScores"]


def toy():
    return physattack.wrap_detector(ToyDetector(), 256, list(CLASSES), "yolov8")


def test_it_rejects_exactly_the_readings_below_its_confidence(reference, drawn_samples):
    assert len(CODE.splitlines()) < 30
    images, labels = drawn_samples.images / 255 * 0.1, drawn_samples.labels
    defended, logits = RejectLowScores(reference, 0.9), reference.score(images)
    outcomes = goal_for(defended).outcomes(defended.score(images), labels)
    unsure = (reference.confidence(logits) < 0.9).numpy()
    assert 0 < unsure.sum() < len(unsure)
    assert ((outcomes == Outcome.REJECTED) == unsure).all()
    assert (outcomes[~unsure] == goal_for(reference).outcomes(logits, labels)[~unsure]).all()


def test_two_defences_share_one_class_for_rejection(reference, drawn_samples):
    images = drawn_samples.images / 255 * 0.1
    both = RejectLowScores(RejectLowScores(reference, 0.9), 0.5)
    assert both.classes[-2:] == (reference.classes[-1], "(rejected)")
    assert torch.equal(both.score(images).argmax(1), both.inner.score(images).argmax(1))


@pytest.mark.parametrize("harmful", [{"wrong"}, {"rejected"}, {"wrong", "rejected"}])
def test_the_margin_is_positive_just_where_the_goal_is_met(reference, harmful):
    goal = goal_for(RejectLowScores(reference), harmful=frozenset(map(Outcome, harmful)))
    logits = torch.randn(4000, 44, generator=torch.Generator().manual_seed(0))
    labels = torch.zeros(4000, dtype=torch.long)
    assert torch.equal(goal.margin(logits, labels) > 0, goal.met(logits, labels))


def test_a_missed_sign_stays_missed():
    defended = RejectLowScores(toy(), 0.999)
    assert defended.score(torch.full((1, 3, 96, 96), 0.5)).argmax() == defended.missed


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classifier", "detector"])
def test_the_chain_runs_on_a_defended_reader(reference, gtsrb, tmp_path, kind):
    settings = quick_settings(gtsrb) | {"digital.attacks": "fgsm", "patch.curve": []}
    model = RejectLowScores(reference, 0.99)
    if kind == "detector":
        model = RejectLowScores(toy(), 0.5)
        settings |= {"data.tracks": "", "data.test": "", "patch.steps": 8, "transforms.views": 1}
    run = physattack.run(
        ROOT / "protocols/stop-sign.yaml", tmp_path, settings=settings, model=model
    )
    assert [name for name, found in run.findings.items() if not found.deciding] == ["retest"]
    frames = run.frames()
    rejected = frames["attacked"] == Outcome.REJECTED
    assert rejected.any()
    assert rejected.equals(frames["read_as"] == "(rejected)")
    assert all(check.passed for check in physattack.verify(run, model))
