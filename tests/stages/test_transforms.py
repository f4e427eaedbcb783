"""The rates of `transforms`, on models whose answers follow from what a camera does."""

import numpy as np
import pytest
import torch
from torch import nn

import physattack
from tests.conftest import ROOT
from tests.samples import save


class Threshold(nn.Module):
    """Class 1 wins where the picture's correlation with `pattern` passes `bar`."""

    def __init__(self, pattern, bar):
        super().__init__()
        self.pattern, self.bar = pattern, bar

    def forward(self, images):
        excess = 255 * (images * self.pattern).mean((1, 2, 3)) - self.bar
        return torch.stack([0 * excess, excess], 1)


def survival(tmp_path, pattern, bar, greys):
    for grey in greys:
        save(tmp_path / f"data/0/{grey}.png", np.full((32, 32, 3), grey, np.uint8))
    settings = {
        "data.tracks": "", "data.test": tmp_path / "data", "threat.perturbation": "pixels",
        "digital.epsilons": "8/255", "digital.attacks": "pgd", "digital.samples": len(greys),
        "transforms.steps": 6, "transforms.views": 4, "camera.distance_m": [50, 60],
    }  # fmt: skip
    model = physattack.wrap_model(Threshold(pattern, bar), 32, 2)
    protocol = ROOT / "protocols/stop-sign.yaml"
    run = physattack.run(protocol, tmp_path / "run", "transforms", settings, model=model)
    rows = run.findings["transforms"].facts["survival"]
    return {(row["factor"], row["attack"]): row["success"]["value"] for row in rows}


def test_a_brighter_picture_survives_whatever_keeps_the_mean(tmp_path):
    """8 levels take just the two brightest of these over the bar."""
    rates = survival(tmp_path, torch.ones(32, 32), 128, [80, 100, 110, 123, 124])
    for factor in ("none", "rotation", "perspective", "jpeg", "distance"):
        assert rates[factor, "plain"] == pytest.approx(0.4)
    assert rates["lighting", "plain"] < 0.3


def test_a_checkerboard_does_not_survive_distance(tmp_path):
    checkerboard = (-1.0) ** (torch.arange(32) + torch.arange(32)[:, None])
    rates = survival(tmp_path, checkerboard, 4, [100, 110, 120, 130])
    assert rates["none", "plain"] == 1
    assert max(rates["distance", "plain"], rates["all", "plain"]) < 0.2
