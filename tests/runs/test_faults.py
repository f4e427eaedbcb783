"""Kills, full disks, tampering and damaged inputs."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import physattack
from physattack.protocol.card import SHIPPED
from physattack.stages.registry import stages
from tests.samples import as_flags, command, quick_settings

STOP = Path(__file__).parents[2] / "protocols/stop-sign.yaml"


def resumed(out, gtsrb, stage="validate", **changes):
    return physattack.run(STOP, out, stage, quick_settings(gtsrb) | changes, "cpu")


@pytest.mark.slow
def test_a_run_killed_outright_resumes_to_the_same_figures(finished_run, run_copy, gtsrb):
    shutil.rmtree(run_copy / "validate")
    flags = [
        "--out",
        run_copy,
        "--stage",
        "validate",
        "--device",
        "cpu",
        *as_flags(quick_settings(gtsrb)),
    ]
    with subprocess.Popen([sys.executable, "-m", "physattack", "run", STOP, *flags]) as process:
        while process.poll() is None and not (run_copy / ".validate.partial").exists():
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert resumed(run_copy, gtsrb).findings == finished_run.findings


@pytest.mark.parametrize("writes", [0, 4, 9])
@pytest.mark.slow
def test_a_full_disk_loses_nothing_finished(
    finished_run, run_copy, gtsrb, monkeypatch, capsys, writes
):
    shutil.rmtree(run_copy / "validate")
    left, sync = iter(range(writes)), os.fsync

    def filling(file):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(file)

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", filling)
        assert command("run", STOP, "--out", run_copy, *as_flags(quick_settings(gtsrb))) == 2
    assert "No space left" in capsys.readouterr().err
    assert resumed(run_copy, gtsrb).findings == finished_run.findings


def test_out_of_gpu_memory_halves_the_batch(run_copy, gtsrb, monkeypatch):
    batches, asset = [], stages()["asset"]

    def hungry(inputs, store):
        batches.append(inputs.model.batch)
        if inputs.model.batch > 40:
            raise torch.OutOfMemoryError
        return asset.run(inputs, store)

    shutil.rmtree(run_copy / "asset")
    monkeypatch.setitem(stages(), "asset", replace(asset, run=hungry))
    assert resumed(run_copy, gtsrb, "asset").findings["asset"].rates["clean"].n == 36
    assert batches == [128, 64, 32]


def failed(run, **options):
    return [check.name for check in physattack.verify(run, **options) if not check.passed]


def test_verify_finds_a_changed_file_summary_or_model(run_copy):
    assert command("verify", run_copy) == 0
    assert failed(run_copy, model="reference-hardened") == ["model"]
    summary = json.loads((run_copy / "summary.json").read_text())
    summary["stages"]["validate"]["rates"]["success"]["k"] = 0
    (run_copy / "summary.json").write_text(json.dumps(summary))
    (run_copy / "patch/print.pdf").write_text("")
    assert failed(run_copy) == ["patch", "validate"]
    assert command("verify", run_copy) == 1


def test_verify_scores_the_examples_even_if_their_hash_was_mended(run_copy):
    saved = dict(np.load(path := run_copy / "digital/examples.npz"))
    np.savez(path, **saved | {"adversarial": np.stack([saved["clean"]] * 2)})
    record = json.loads((run_copy / "digital/result.json").read_text())
    record["files"]["examples.npz"] = physattack.files.file_digest(path)
    (run_copy / "digital/result.json").write_text(json.dumps(record))
    assert "examples at 16/255" in failed(run_copy)


def zipped(path, name, chunks):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(name, "w") as file,
    ):
        for chunk in chunks:
            file.write(chunk)
    return path


def card(folder, weights, classes="gtsrb"):
    (folder / "w.safetensors").write_bytes(weights)
    (folder / "card.yaml").write_text(
        "file: w.safetensors\nfactory: physattack.models.reference:network\nsize: 32\nclasses: "
        f"{classes}"
    )
    return folder / "card.yaml"


WEIGHTS = (SHIPPED / "reference.safetensors").read_bytes()
FAULTS = {
    "cut model": (lambda f: {"model": card(f, WEIGHTS[:9999])}, "not a readable weights file"),
    "class count": (
        lambda f: {"model": card(f, WEIGHTS, 10)},
        "43 scores per image, but classes lists 10",
    ),
    "nan": (lambda f: {"model": card(f, WEIGHTS[:-4000] + b"\xff" * 4000)}, "NaN"),
    "zip bomb": (
        lambda f: {"data.test": zipped(f / "a.zip", "14/a.png", [bytes(2**20)] * 257)},
        "limit of 256 MiB",
    ),
    "zip escape": (
        lambda f: {"data.test": zipped(f / "a.zip", "../../14/a.png", [b""])},
        "no labelled images",
    ),
    "cut image": (
        lambda f: {"data.test": zipped(f / "a.zip", "14/a.png", [b"\x89PNG\r\n"])},
        "not a readable",
    ),
    "line ends": (
        lambda f: {"data.test": zipped(f / "a.zip", "14/a.ppm", [b"P6 1 1 255\na\r\nb"])},
        "line ends",
    ),
    "no captures": (lambda f: {"data.captures": f / "none.csv"}, "no such file"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_damaged_input_gets_a_clear_error_and_leaves_no_folder(gtsrb, tmp_path, capsys, fault):
    make, message = FAULTS[fault]
    assert (
        command(
            "run",
            STOP,
            "--out",
            tmp_path / "run",
            *as_flags(quick_settings(gtsrb) | make(tmp_path)),
        )
        == 2
    )
    said = capsys.readouterr().err
    assert message in said
    assert "Traceback" not in said
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_nothing_touches_the_network(gtsrb, tmp_path):
    """In a fresh process, so that what libraries do as they are imported counts too."""
    script = (
        "import os, sys\n"
        "def refuse(event, details):\n"
        "    if event.startswith(('socket.connect', 'socket.send', 'socket.getaddr', "
        "'socket.gethostby')):\n"
        "        print(event, details, file=sys.stderr, flush=True)\n"
        "        os._exit(99)\n"
        "sys.addaudithook(refuse)\n"
        "import physattack.__main__"
    )
    flags = [
        "--out",
        tmp_path,
        *as_flags(
            quick_settings(gtsrb)
            | {
                "patch.steps": 2,
                "fusion.frame_rate_hz": 1,
                "patch.curve": [],
                "digital.attacks": "fgsm",
            }
        ),
    ]
    clean = {key: value for key, value in os.environ.items() if key != "NO_ALBUMENTATIONS_UPDATE"}
    done = subprocess.run(
        [sys.executable, "-c", script, "run", STOP, *flags], env=clean, capture_output=True
    )
    assert done.returncode == 0, done.stderr
