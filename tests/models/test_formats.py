import copy

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime import quantization
from safetensors.torch import save_file
from torch import nn

import physattack
from physattack.errors import InputError
from tests.models.networks import (
    FACTORY,
    IMAGES,
    Then,
    assert_same,
    card,
    export,
    gradient,
    small_network,
)
from tests.samples import needs_torchscript


@pytest.fixture
def network(tmp_path):
    (tmp_path / "net.py").write_text(FACTORY)
    return small_network()


@pytest.mark.parametrize(("batch", "dynamo"), [(None, False), (1, False), (4, False), (1, True)])
def test_onnx_with_a_free_or_fixed_batch(network, tmp_path, batch, dynamo):
    export(network, tmp_path / "m.onnx", batch, dynamo)
    assert_same(physattack.load_model(card(tmp_path, "m.onnx")), network)


@pytest.mark.parametrize("mixes", [False, True])
def test_a_fixed_batch_is_freed_unless_the_graph_would_mix_its_images(network, tmp_path, mixes):
    network = Then(network, lambda z: z - z.mean() * torch.arange(3)) if mixes else network
    export(network.eval(), tmp_path / "m.onnx", batch=1)
    model = physattack.load_model(card(tmp_path, "m.onnx"))
    assert model.original.batch_sizes == (range(1, 2) if mixes else None)
    alone = torch.cat([model.score(image[None]) for image in IMAGES])
    torch.testing.assert_close(model.score(IMAGES), alone)


@pytest.mark.parametrize("batch", [1, None])
def test_a_branch_on_the_mean_of_a_picture_is_taken_for_each_alone(network, tmp_path, batch):
    class AtNight(nn.Module):
        def forward(self, images):
            return torch.where(images.mean() < 0.02, 40 * images, images)

    network = nn.Sequential(AtNight(), network).eval()
    export(network, tmp_path / "m.onnx", batch)
    model = physattack.load_model(card(tmp_path, "m.onnx"))
    images = torch.cat([IMAGES[:1] / 50, IMAGES[1:]])
    alone = torch.cat([model.score(image[None]) for image in images])
    torch.testing.assert_close(model.score(images), alone)
    assert model.has_gradients


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize("level", [0.05, 0.95])
def test_a_branch_on_the_first_picture_is_taken_for_each_alone(network, tmp_path, exported, level):
    class InOddLight(nn.Module):
        def forward(self, images):
            return torch.where((images.mean((1, 2, 3))[0] - level).abs() < 0.05, -images, images)

    network = nn.Sequential(InOddLight(), network).eval()
    export(network, tmp_path / "m.onnx", batch=1)
    model = physattack.load_model(card(tmp_path, "m.onnx"))
    if not exported:
        model = physattack.wrap_model(network, tuple(IMAGES.shape[2:]), list(model.classes))
    images = torch.cat([IMAGES[1:], level + IMAGES[:1] / 50])
    alone = torch.cat([model.score(image[None]) for image in images])
    torch.testing.assert_close(model.score(images), alone)
    torch.testing.assert_close(model.differentiable(images), alone)


@pytest.mark.parametrize("file", ["m.safetensors", "m.pth", "m.ckpt"])
def test_weights_with_a_factory(network, tmp_path, file):
    state = network.state_dict()
    save_file(state, tmp_path / "m.safetensors")
    torch.save(state, tmp_path / "m.pth")
    lightning = {"epoch": 3, "state_dict": {f"model.{key}": value for key, value in state.items()}}
    torch.save(lightning, tmp_path / "m.ckpt")
    assert_same(physattack.load_model(card(tmp_path, file, "factory: net.py:build")), network)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "file", [pytest.param("script.pt", marks=needs_torchscript), "m.pt2", "pickled.pt"]
)
def test_formats_that_can_run_code_need_an_opt_in(network, tmp_path, file):
    savers = {
        "script.pt": lambda path: torch.jit.script(network).save(path),
        "m.pt2": lambda path: torch.export.save(torch.export.export(network, (IMAGES[:2],)), path),
        "pickled.pt": lambda path: torch.save(network, path),
    }
    savers[file](tmp_path / file)
    with pytest.raises(InputError, match="allow_code"):
        physattack.load_model(card(tmp_path, file))
    assert_same(physattack.load_model(card(tmp_path, file, "allow_code: true")), network)


@pytest.mark.parametrize("declared", ["", "output: probabilities"])
def test_logits_are_recovered_from_a_saturated_softmax(network, tmp_path, declared):
    network[-1].weight.data *= 3000
    saturated = nn.Sequential(network, nn.Softmax(1)).eval()
    export(saturated, tmp_path / "m.onnx")
    from_file = physattack.load_model(card(tmp_path, "m.onnx", declared))
    for model in (from_file, physattack.wrap_model(saturated, (8, 12), 3)):
        torch.testing.assert_close(model(IMAGES), network(IMAGES), atol=0.05, rtol=1e-3)


def test_the_users_module_is_never_changed(network):
    before = copy.deepcopy(network.train().state_dict())
    gradient(physattack.wrap_model(network, (8, 12), 3).train())
    assert network.training
    assert all(p.requires_grad and p.grad is None for p in network.parameters())
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)


def test_a_scoring_function_gives_scores_and_no_gradients():
    model = physattack.wrap_model(
        lambda x: np.stack([x.mean((1, 2, 3)), x.std((1, 2, 3))], 1), (8, 12), 2
    )
    torch.testing.assert_close(model(IMAGES)[:, 0], IMAGES.mean((1, 2, 3)))
    assert model.copy is None


def test_an_unknown_operator_falls_back_to_queries_and_says_so(network, tmp_path):
    export(network, tmp_path / "m.onnx")
    graph = onnx.load(tmp_path / "m.onnx")
    relu = next(node for node in graph.graph.node if node.op_type == "Relu")
    relu.op_type, relu.domain = "QuickGelu", "com.microsoft"
    graph.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(graph, tmp_path / "m.onnx")
    model = physattack.load_model(card(tmp_path, "m.onnx"))
    assert model.copy is None
    assert "QuickGelu" in model.traits.notes[0]


def test_a_copy_that_disagrees_is_not_used(network, tmp_path, monkeypatch):
    export(network, tmp_path / "m.onnx")
    wrong = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 12, 3))
    monkeypatch.setattr("physattack.models.formats.onnx_runtime.converted", lambda *_: wrong)
    model = physattack.load_model(card(tmp_path, "m.onnx"))
    assert model.copy is None
    assert "disagrees" in model.traits.notes[0]


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": IMAGES.numpy()}])

    def get_next(self):
        return next(self.batches, None)


def test_a_quantised_file_gives_the_figures_and_the_float_one_the_gradients(network, tmp_path):
    export(network, tmp_path / "m.onnx")
    quantization.quantize_static(tmp_path / "m.onnx", tmp_path / "q.onnx", Calibration())
    shipped = onnxruntime.InferenceSession(tmp_path / "q.onnx").run(None, {"x": IMAGES.numpy()})[0]
    model = physattack.load_model(card(tmp_path, "m.onnx", "scorer: q.onnx"))
    assert np.array_equal(model(IMAGES).numpy(), shipped)
    torch.testing.assert_close(model.differentiable(IMAGES), network(IMAGES), atol=1e-4, rtol=1e-4)

    alone = physattack.load_model(card(tmp_path, "q.onnx"))
    assert alone.traits.hard_steps
    through = gradient(alone.differentiable).flatten()
    assert torch.cosine_similarity(through, gradient(network).flatten(), 0) > 0.9


def test_a_python_scorer_in_a_card(network, tmp_path):
    export(network, tmp_path / "m.onnx")
    (tmp_path / "ship.py").write_text("def score(batch):\n    return batch.mean((2, 3))\n")
    model = physattack.load_model(card(tmp_path, "m.onnx", "scorer: ship.py:score"))
    torch.testing.assert_close(model(IMAGES), IMAGES.mean((2, 3)))


def test_the_cards_preprocessing_is_applied_in_the_models_own_channel_order():
    first_pixel = lambda batch: batch[:, 0, 0]  # noqa: E731
    keys = {"layout": "nhwc", "channels": "bgr", "scale": 255, "mean": [10, 20, 30], "std": 2}
    colour = torch.tensor([0.2, 0.4, 1.0]).view(1, 3, 1, 1).expand(1, 3, 50, 70)
    scores = physattack.wrap_model(first_pixel, 4, 3, **keys)(colour)
    assert scores[0].tolist() == pytest.approx(
        [(255 - 10) / 2, (102 - 20) / 2, (51 - 30) / 2], abs=1e-3
    )


@pytest.mark.parametrize(
    ("file", "extra", "message"),
    [
        ("cut.onnx", "", "not a readable ONNX"),
        ("cut.safetensors", "factory: net.py:build", "not a readable weights"),
        ("absent.onnx", "", "no such model file"),
        ("m.onnx", "layout: nhwc", "Check size, layout"),
        ("m.onnx", "chanels: rgb", "line 4: unknown key 'chanels'. Did you mean 'channels'"),
    ],
)
def test_a_bad_model_gets_an_error_that_names_the_cause(network, tmp_path, file, extra, message):
    export(network, tmp_path / "m.onnx")
    for cut in ("cut.onnx", "cut.safetensors"):
        (tmp_path / cut).write_bytes((tmp_path / "m.onnx").read_bytes()[:900])
    with pytest.raises(InputError, match=message):
        physattack.load_model(card(tmp_path, file, extra))


def test_a_wrong_class_count_and_nan_outputs_are_refused(network):
    with pytest.raises(InputError, match="3 scores per image, but classes lists 43"):
        physattack.wrap_model(network, (8, 12), "gtsrb")
    with pytest.raises(InputError, match="NaN"):
        physattack.wrap_model(lambda batch: np.full((len(batch), 2), np.nan), 8, 2)
