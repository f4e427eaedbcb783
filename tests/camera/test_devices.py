"""The hot paths on devices other than the CPU. `meta` refuses a stray CPU tensor, and any sync."""

import pytest
import torch

import physattack
from physattack.attacks.ascent import Batch, ascend
from physattack.attacks.goals import Goal
from physattack.attacks.gradients import Gradients
from physattack.attacks.minimal import fmn
from physattack.attacks.norms import NORMS
from physattack.attacks.steps import Adaptive
from physattack.camera.capture import capture
from physattack.camera.conditions import Factor, Rig, draw_conditions
from physattack.camera.draws import Draws
from physattack.camera.scenes import Camera, drawn_scenes
from physattack.defences.league import League
from physattack.defences.material import Material
from physattack.defences.wearers import Wearers
from physattack.runs.doctor import Probe, compare, probe
from physattack.signs.faces import FACES
from physattack.stickers.constraints import Constraints
from physattack.stickers.descent import Descent, Draft
from physattack.stickers.views import Problem
from tests.samples import command, quick_settings

STOP = FACES["stop"]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture(params=["meta", pytest.param("cuda", marks=needs_cuda)])
def draws(request):
    return Draws(torch.Generator().manual_seed(0), torch.device(request.param))


def test_a_step_of_the_sticker_search_stays_on_the_device(draws):
    model = physattack.load_model("reference").to(draws.device)
    scenes = drawn_scenes(STOP, 4, model.preprocessing, draws)
    problem = Problem(Camera(STOP, model.preprocessing), scenes, 14, 4, draws)
    cells = draws.uniform(0, 1, 4, 32, 32)
    descent = Descent(problem, model.differentiable, Goal("targeted", 5), Constraints(STOP))
    draft = descent.refine(Draft(cells[3] > 0.9, cells[:3], cells[3]), 2)
    assert {draft.colours.device.type, draft.won[-1].device.type} == {draws.device.type}


@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
def test_pixel_attacks_through_the_camera_stay_on_the_device(draws, norm):
    model = physattack.load_model("reference").to(draws.device)

    def seen(images):
        conditions = draw_conditions(len(images), Rig(), STOP, 0.1, draws, tuple(Factor))
        return model.differentiable(capture(images, conditions, model.preprocessing, draws))

    batch = Batch(
        draws.uniform(0, 1, 2, 3, 32, 32),
        draws.integers(43, 2),
        draws.uniform(0, 1, 2),
        norm=NORMS[norm],
    )
    assert ascend(Gradients(seen), batch, Adaptive(), 2)[0].device.type == draws.device.type
    assert fmn(Gradients(model.differentiable), batch, 2).device.type == draws.device.type


def test_a_round_of_the_league_stays_on_the_device(draws, drawn, monkeypatch):
    if draws.device.type == "meta":  # its weights have no values to draw by
        monkeypatch.setattr(
            Draws, "weighted", lambda _, w, count: torch.multinomial(w, count, True)
        )
    model = physattack.load_model("reference").to(draws.device)
    material = Material.of(drawn[:24], model.preprocessing).diversified(model.classes, 0)
    wearers = Wearers.of(drawn[:24], [1, 13, 14], 0.05, model, draws)
    league = League(wearers, material.to(draws.device), 16)
    images, labels, textures = league.views(draws)
    assert league.beside(labels, 4, draws)[0].device.type == league.skew.device.type
    league.learn(model.differentiable(images), textures, 24, draws)
    assert league.views(draws)[0].device.type == league.imitated.device.type == draws.device.type


def test_the_doctor_notices_a_wrong_gradient(reference):
    cpu = probe(reference, torch.device("cpu"))
    faulty = Probe(cpu.values | {"gradient": cpu.values["gradient"].flip(-1)}, 0)
    assert [check.name for check in compare(cpu, faulty) if not check.passed] == ["gradient"]


def test_the_doctor_passes_this_machine(capsys):
    assert command("doctor") == 0
    assert "cpu: " in capsys.readouterr().out


@needs_cuda
def test_a_gpu_scores_as_the_cpu_does(reference, drawn_samples):
    model, images = physattack.load_model("reference").to("cuda"), drawn_samples.images / 255
    before = torch.backends.cudnn.conv.fp32_precision
    assert (model.score(images) - reference.score(images)).abs().max() < 1e-4
    assert torch.backends.cudnn.conv.fp32_precision == before


@needs_cuda
def test_the_chain_runs_on_cuda(gtsrb, tmp_path):
    settings = quick_settings(gtsrb) | {"data.shared_device": True}
    run = physattack.demo(tmp_path, settings=settings, device="cuda")
    assert run.findings["validate"].rates["success"].value > 0.6
