import json
import os
import subprocess
import sys

import pytest
import torch

import physattack
from tests.conftest import ROOT
from tests.samples import command, importing_card


def test_help_does_not_import_torch():
    script = "import sys, atexit; atexit.register(lambda: print('torch' in sys.modules))\n"
    script += "import physattack.__main__"
    shown = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    assert (shown.returncode, shown.stdout.split()[-1]) == (0, "False")


def test_every_public_name_loads():
    assert all(getattr(physattack, name) for name in physattack.__all__)


def test_predict_prints_json(gtsrb, capsys):
    file = str(gtsrb / "test/Test/00000.png")
    assert command("predict", "reference", file, "--json") == 0
    expected = {
        "file": file,
        "class_id": 14,
        "label": "stop",
        "confidence": pytest.approx(1, abs=0.01),
    }
    assert json.loads(capsys.readouterr().out) == [expected]


def test_a_crash_is_not_mistaken_for_a_failed_gate(monkeypatch):
    monkeypatch.setattr("physattack.predict", divmod)  # which takes no text
    assert command("predict", "reference", "a.png") == 70


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_asking_for_a_missing_gpu_is_bad_input(tmp_path, capsys):
    assert command("demo", "--device", "cuda", "--out", tmp_path / "run") == 2
    assert "no CUDA device" in capsys.readouterr().err


def test_train_leaves_held_out_drives_out_and_writes_a_card_that_loads(gtsrb, tmp_path):
    assert command("train", gtsrb / "tracks", "--out", tmp_path, "--epochs", 2) == 0
    drives = physattack.load_model(tmp_path / "model.yaml").origin.training_drives
    assert list(drives) == ["00014/00001", "00014/00003", "00014/00004"]
    assert command("train", gtsrb / "tracks", "--out", tmp_path) == 2


def test_telemetry_is_off_before_onnx_runtime_is_imported(tmp_path):
    """A stand-in takes its place, so that nothing can connect."""
    (tmp_path / "onnxruntime.py").write_text(
        "import os\n"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], os.environ['NO_ALBUMENTATIONS_UPDATE'])"
    )
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    script = [sys.executable, "-c", "import physattack, onnxruntime"]
    shown = subprocess.run(script, capture_output=True, text=True, cwd=tmp_path, env=environment)
    assert shown.stdout.split() == ["1", "1"]


def test_a_model_that_calls_exit_is_named_and_passes_no_gate(tmp_path, capsys):
    card = importing_card(tmp_path)
    (tmp_path / "layers.py").write_text("import sys\nsys.exit()\n")
    protocol = ROOT / "protocols/stop-sign.yaml"
    assert (
        command("run", protocol, "--gate", "--out", tmp_path / "run", "--set", f"model={card}") == 2
    )
    assert "layers.py, line 2: your code called exit" in capsys.readouterr().err
