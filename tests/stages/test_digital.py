from pathlib import Path

import numpy as np
import pytest
import torch

import physattack
from physattack.data.codecs.images import to_pixels
from physattack.data.photos import Photo
from tests.samples import linear, self_labelled, wrapped, write_class_folders

STOP = Path(__file__).parents[2] / "protocols/stop-sign.yaml"


@pytest.fixture
def digital(tmp_path):
    """Runs the stage on a linear model of three classes."""
    samples = self_labelled(wrapped(linear(3), 3), 30)
    photos = [
        Photo("", to_pixels(i / 255), int(label))
        for i, label in zip(samples.images, samples.labels, strict=True)
    ]
    base = {"data.test": write_class_folders(tmp_path / "data", photos), "asset.sign": None}

    def run(model=None, stage="digital", **settings):
        model = model or wrapped(linear(3), 3)
        return physattack.run(STOP, tmp_path / "run", [stage], base | settings, model=model)

    return run


def test_goals_norms_and_rejection_are_reported_apart(digital):
    run = digital(**{
        "threat.goal": "targeted", "threat.target": 1, "asset.reject_below": 0.7,
        "digital.goals": ["untargeted", "confidence"], "digital.epsilons": "4/255",
        "digital.l2": 0.5, "digital.l1": 2, "digital.l0": 3,
    })  # fmt: skip
    rates = run.findings["digital"].rates
    wrong, rejected, either = (
        rates[f"success_{n}"].k
        for n in ("wrong_and_accepted", "pushed_into_rejection", "untargeted")
    )
    assert either >= max(wrong, rejected) > 0
    assert wrong >= rates["success"].k
    assert (
        rates["success"].n < rates["success_untargeted"].n
    )  # the target's own images are left out
    sparse = np.load(run.path / "digital/examples-targeted-l0.npz")
    assert (sparse["adversarial"][0] != sparse["clean"]).sum((1, 2, 3)).max() == 3
    assert run.table("digital", "corruptions").groupby("corruption").size().eq(5).all()


def test_a_model_without_gradients_is_attacked_by_queries_and_cannot_pass(digital):
    network = linear(3)
    model = wrapped(lambda batch: network(torch.from_numpy(batch)), 3)
    findings = digital(model, "transforms", **{"threat.queries": 200, "digital.l2": 1}).findings
    assert findings["digital"].rates["success"].k > 10
    assert "l2 was not tested" in findings["digital"].notes[0]
    assert {"gradients", "aware_attack_ran"} <= {
        c.name for c in findings["transforms"].health if not c.passed
    }
