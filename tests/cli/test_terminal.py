import os
import subprocess
import sys

import pytest

from physattack import machine
from physattack.report.summary import summary_of
from tests.conftest import ROOT
from tests.samples import as_flags, command, quick_settings

STOP = ROOT / "protocols/stop-sign.yaml"


def test_a_run_says_each_thing_once_and_ends_with_its_conclusion(
    finished_run, run_copy, gtsrb, capsys
):
    run = ["run", STOP, "--out", run_copy, *as_flags(quick_settings(gtsrb))]
    assert command(*run) == 0
    brief = capsys.readouterr().out
    assert len(set(lines := brief.splitlines())) == len(lines)
    assert "retest: not_tested (reused). No new model was given." in brief
    assert " ".join(brief.split()).endswith(summary_of(finished_run).lead["Next"])
    assert command(*run, "--verbose") == 0
    note = "Held out: same device, new routes."
    assert (note in brief, note in capsys.readouterr().out) == (False, True)


def test_a_dry_run_says_why_a_stage_is_not_tested(tmp_path, capsys):
    flags = ["--out", tmp_path / "run", "--stage", "patch", "--dry-run", "--set", "asset.sign="]
    assert command("run", ROOT / "physattack/shipped/demo.yaml", *flags) == 0
    assert "patch is not tested: The protocol names no asset.sign." in capsys.readouterr().out


def test_predict_imports_nothing_that_only_detectors_or_runs_need(gtsrb):
    script = "import sys, physattack; physattack.predict('reference', sys.argv[1:])\n"
    script += "print({'torchvision', 'onnx', 'pandas', 'scipy.stats'} & set(sys.modules))"
    arguments = [sys.executable, "-c", script, gtsrb / "test/Test/00000.png"]
    assert subprocess.run(arguments, capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize(
    ("given", "quota", "threads"),
    [({}, 2, "2"), ({}, 64, None), ({"OMP_NUM_THREADS": "1"}, 2, "1")],
)
def test_threads_keep_within_a_containers_quota(monkeypatch, given, quota, threads):
    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(machine, "cpu_count", lambda: quota)
    machine.share_the_cores()
    assert (os.environ.get("OMP_NUM_THREADS"), os.environ["OMP_WAIT_POLICY"]) == (
        threads,
        "PASSIVE",
    )


@pytest.mark.parametrize(
    ("given", "spins"),
    [({}, "3000"), ({"OMP_WAIT_POLICY": "ACTIVE"}, None), ({"GOMP_SPINCOUNT": "7"}, "7")],
)
def test_idle_threads_spin_briefly_unless_the_user_has_chosen(monkeypatch, given, spins):
    monkeypatch.setattr(os, "environ", dict(given))
    machine.share_the_cores()
    assert os.environ.get("GOMP_SPINCOUNT") == spins
