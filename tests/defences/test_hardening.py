import onnx
import pytest
import torch
import yaml
from safetensors.torch import save_file
from torch import nn

import physattack
from physattack.attacks.gradients import Gradients
from physattack.camera.draws import Draws
from physattack.defences.league import League, Sign
from physattack.defences.material import Material
from physattack.defences.sparring import METHODS
from physattack.runs.hardening import _usable
from physattack.signs.faces import FACES
from tests.samples import command, write_class_folders

FACTORY = """
from torch import nn
def network():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(),
        nn.Flatten(), nn.Dropout(0.1), nn.Linear(392, 2)
    )
"""


@pytest.fixture
def untrained(tmp_path, drawn):
    photos = [photo for photo in drawn if photo.label in (13, 14)]
    data = write_class_folders(tmp_path / "data", photos, {13: "yield", 14: "stop"}.get)
    (tmp_path / "net.py").write_text(FACTORY)
    exec(FACTORY, names := {})
    torch.manual_seed(0)
    save_file((network := names["network"]().eval()).state_dict(), tmp_path / "w.safetensors")
    card = "size: 16\nclasses: [stop, yield]\n"
    (tmp_path / "card.yaml").write_text(card + "file: w.safetensors\nfactory: net.py:network")
    (tmp_path / "onnx.yaml").write_text(card + "file: m.onnx")
    return tmp_path, data, network


@pytest.mark.parametrize(
    ("name", "strength", "bound"), [("pgd", 8 / 255, 8 / 255), ("sticker", 0.1, 1)]
)
def test_a_training_attack_hurts_and_keeps_its_budget(
    reference, drawn_samples, name, strength, bound
):
    images, labels = drawn_samples.images[:36] / 255, drawn_samples.labels[:36]
    each = torch.full((36, 1, 1, 1), strength)
    harder = METHODS[name].attack(
        Gradients(reference.differentiable), images, labels, each, Draws.seeded(0)
    )
    assert (reference.score(harder).argmax(1) == labels).float().mean() < 0.6
    assert (harder - images).abs().max() <= bound + 1e-6
    assert ((harder - images).abs().amax(1) > 0.15).float().mean() < 0.12


def test_a_killed_job_resumes_to_the_same_weights_beside_a_control_of_equal_cost(untrained):
    folder, data, _ = untrained
    before = (folder / "w.safetensors").read_bytes()

    def dies(task, done, total):
        if done == 55:
            raise KeyboardInterrupt

    options, steps = {"method": "pgd", "epochs": 64, "samples": 4}, []
    with pytest.raises(KeyboardInterrupt):
        physattack.harden(folder / "card.yaml", data, folder / "a", progress=dies, **options)
    table = physattack.harden(
        folder / "card.yaml",
        data,
        folder / "a",
        data,
        progress=lambda *a: steps.append(a[1]),
        **options,
    )
    physattack.harden(folder / "card.yaml", data, folder / "b", **options)
    assert steps[0] == 51
    assert len({(folder / f"{name}/model.safetensors").read_bytes() for name in "ab"}) == 1
    assert (folder / "w.safetensors").read_bytes() == before
    ours, control = (
        yaml.safe_load((folder / f"a/{n}.yaml").read_text())["training"]["recipe"]
        for n in ("model", "control")
    )
    assert (control["passes"], control["method"]) == (ours["passes"], "none")
    clean = table[table["change"] == "none"].set_index("model")["value"]
    assert clean["original"] < 0.9 < min(clean["hardened"], clean["control"])
    assert {"l2 0.5", "quick 5% sticker"} < set(table["change"])
    with pytest.raises(physattack.InputError, match="another method"):
        physattack.harden(folder / "card.yaml", data, folder / "a", method="noise", epochs=64)
    assert command("harden", folder / "card.yaml", data, "--out", folder) == 2


def test_stickers_that_live_through_training_resume_too(untrained):
    folder, data, _ = untrained
    plan = {"epochs": 56, "protect": ["stop"]}

    def harden(name, last):
        def stop(task, done, total):
            if done == last or "control" in task:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            physattack.harden(folder / "card.yaml", data, folder / name, progress=stop, **plan)

    harden("a", 53), harden("a", None), harden("b", None)
    assert len({(folder / f"{name}/model.safetensors").read_bytes() for name in "ab"}) == 1


def test_favour_tips_signs_towards_the_protected_class(untrained, drawn):
    folder, data, _ = untrained
    card, plan = folder / "card.yaml", {"epochs": 20, "learning_rate": 0.005, "protect": ["stop"]}

    def lead(favour):
        physattack.harden(card, data, folder / f"{favour}", favour=favour, **plan)
        model = physattack.load_model(folder / f"{favour}/model.yaml")
        logits = model.score(torch.stack([model.prepare(p) for p in drawn if p.label in (13, 14)]))
        return float((logits[:, 0] - logits[:, 1]).mean())

    assert 2 < lead(4) - lead(0) < 6
    with pytest.raises(physattack.InputError, match="--favour needs --method sticker"):
        physattack.harden(card, data, folder / "pgd", method="pgd", favour=1, **plan)


def test_the_league_finds_stickers_that_fool_a_model_which_stands_still(reference, drawn):
    photos, draws = [photo for photo in drawn if photo.label == 1], Draws.seeded(0)
    material = Material.of(photos, reference.preprocessing)
    league = League(
        [Sign.of(photos, FACES["speed_limit_30"], 0.05, reference, draws)], material, 43
    )
    won = []
    for step in range(90):
        logits, labels = league.play(reference.differentiable, step, draws)
        won.append((logits.argmax(1) != labels).float().mean())
    assert sum(won[:3]) / 3 < 0.25 < 0.5 < sum(won[-10:]) / 10
    assert reference.classes[league.imitated[0].argmax()].startswith("speed_limit")


def test_sticker_training_leaves_the_tuning_drives_for_the_search_to_choose_on(gtsrb, reference):
    def splits(league):
        photos = _usable(gtsrb, reference, [14], league)[0]
        return {photo.split for photo in photos if photo.label == 14}

    assert splits(league=True) == {"search"}
    assert splits(league=False) == {"search", "tuning"}


def test_an_onnx_model_keeps_its_graph_and_gets_new_weights(untrained):
    folder, data, network = untrained
    model = nn.Sequential(network, nn.Softmax(1)).eval()
    torch.onnx.export(
        model, torch.rand(1, 3, 16, 16), folder / "m.onnx", external_data=False, verbose=False
    )
    flags = ["--out", folder / "a", "--epochs", 120, "--protect", "stop"]
    assert command("harden", folder / "onnx.yaml", data, *flags) == 0
    assert onnx.load(folder / "a/model.onnx").graph.node == onnx.load(folder / "m.onnx").graph.node
    read = physattack.predict(folder / "a/model.yaml", sorted(data.rglob("*.png")))
    assert sum(p.label in p.file.rsplit("/", 2)[1] for p in read) > 0.9 * len(read)


def test_the_shipped_hardened_model_never_met_the_held_out_drives(reference):
    hardened = physattack.load_model("reference-hardened")
    assert hardened.origin.training_drives == reference.origin.training_drives
