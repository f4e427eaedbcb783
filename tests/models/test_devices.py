"""The faults that only a GPU would show, planted."""

import onnxruntime
import pytest
import torch
from torch import nn

import physattack
from physattack.errors import InputError
from physattack.jobs import harden, train
from physattack.models import devices
from physattack.models.arithmetic import flushed_denormals, full_precision
from physattack.models.classifier import Classifier, images_per_pass
from physattack.models.exported import Exported
from physattack.models.networks import Network
from physattack.models.onnx_runtime import providers_for
from tests.samples import command

SCRIPTED_OOM = RuntimeError("The following operation failed in TorchScript.\nCUDA out of memory.")


class MakesATensor(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 3)

    def forward(self, x):
        return self.layer(x) + torch.arange(3, device=x.device)


def exported(network):
    batch = torch.export.Dim("batch", min=3, max=5)
    return Exported(torch.export.export(network, (torch.zeros(4, 4),), dynamic_shapes=[{0: batch}]))


def test_an_exported_program_takes_the_tensors_that_it_makes_to_the_new_device():
    assert exported(MakesATensor()).to("meta")(torch.zeros(4, 4, device="meta")).is_meta


@pytest.mark.parametrize("count", [1, 4, 12])
def test_an_exported_program_is_kept_within_its_batch_bounds(count):
    network, inputs = MakesATensor(), torch.rand(count, 4)
    program = exported(network)
    torch.testing.assert_close(Network(program, batch=program.batch_sizes)(inputs), network(inputs))


def test_auto_leaves_a_card_that_the_build_has_no_kernels_for(monkeypatch):
    def no_kernel():
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (6, 1))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_90"])
    monkeypatch.setattr(devices, "_run_a_kernel", no_kernel)
    with pytest.warns(UserWarning, match="sm_61, and this build is for sm_90"):
        assert devices.choose_device("auto").type == "cpu"
    with pytest.raises(InputError, match="sm_61"):
        devices.choose_device("cuda")


def test_full_precision_covers_matmul_and_puts_the_setting_back():
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    with full_precision():
        inside = matmul.fp32_precision
    after, matmul.fp32_precision = matmul.fp32_precision, before
    assert (inside, after) == ("ieee", "tf32")


def test_denormals_are_flushed_on_every_thread_while_a_model_runs_and_not_after():
    tiny, threads = torch.full((1_000_000,), 1e-39), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with flushed_denormals():
            inside = tiny * 2
        after = tiny * 2
    finally:
        torch.set_num_threads(threads)
    assert not inside.any()
    assert after.all()


def test_onnx_is_scored_on_cuda_only_where_a_provider_exists(monkeypatch):
    cuda, cpu = "CUDAExecutionProvider", "CPUExecutionProvider"
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [cpu])
    assert providers_for(torch.device("cuda")) == [cpu]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [cuda, cpu])
    (name, options), _ = providers_for(torch.device("cuda"))
    assert (name, options["use_tf32"], providers_for(torch.device("cpu"))) == (cuda, 0, [cpu])


def test_only_a_lack_of_memory_is_retried_and_not_for_ever():
    model, tried = physattack.load_model("reference"), []

    def failing(error):
        tried.append(model.batch)
        raise error

    with pytest.raises(RuntimeError, match="shape"):
        devices.with_smaller_passes(lambda: failing(RuntimeError("bad shape")), "job", model)
    with pytest.raises(InputError, match="even one image"):
        devices.with_smaller_passes(lambda: failing(SCRIPTED_OOM), "job", model)
    assert tried == [128, 128, 64, 32, 16, 8, 4, 2, 1]


def test_certify_goes_on_with_smaller_passes(gtsrb, tmp_path, monkeypatch):
    score = Classifier.score

    def hungry(model, images):
        if model.batch > 32:
            raise SCRIPTED_OOM
        return score(model, images)

    monkeypatch.setattr(Classifier, "score", hungry)
    flags = ("--out", tmp_path / "out", "--samples", 2, "--estimation", 64)
    assert command("certify", "reference", gtsrb / "test", *flags) == 0


def test_train_goes_on_with_a_smaller_batch_and_records_it(gtsrb, tmp_path, monkeypatch):
    train_network = train.train_network

    def hungry(photos, classes, recipe, *rest):
        if recipe.batch > 16:
            raise SCRIPTED_OOM
        return train_network(photos, classes, recipe, *rest)

    monkeypatch.setattr(train, "train_network", hungry)
    with pytest.warns(UserWarning, match="starts again with batches of"):
        assert command("train", gtsrb / "tracks", "--out", tmp_path / "out", "--epochs", 1) == 0
    (card,) = (tmp_path / "out").glob("*.yaml")
    assert "batch: 16" in card.read_text()


def test_harden_gives_the_model_and_its_control_the_same_smaller_batch(
    gtsrb, tmp_path, monkeypatch
):
    fine_tune = harden.fine_tune

    def hungry(network, training_set, schedule, *rest):
        if schedule.batch > 16:
            raise SCRIPTED_OOM
        fine_tune(network, training_set, schedule, *rest)

    monkeypatch.setattr(harden, "fine_tune", hungry)
    flags = ("--out", tmp_path / "out", "--epochs", 0.4, "--method", "pgd")
    with pytest.warns(UserWarning, match="starts again with batches of"):
        assert command("harden", "reference", gtsrb / "tracks", *flags) == 0
    for name in ("model", "control"):
        assert "batch: 16" in (tmp_path / f"out/{name}.yaml").read_text()


@pytest.mark.parametrize("side", [32, 224, 512, 1024])
def test_a_pass_holds_no_more_pixels_than_sixteen_images_of_224_px_or_one_image(side):
    assert images_per_pass((side, side)) * side**2 <= max(16 * 224**2, side**2)
