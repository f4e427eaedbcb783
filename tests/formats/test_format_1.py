"""Files that the first release wrote or read. Never change them: add a migration instead."""

import shutil
from pathlib import Path

import pytest

import physattack
from physattack.field.manifest import read_manifest
from physattack.protocol.loading import load_protocol

FILES = Path(__file__).parent / "1"


@pytest.mark.parametrize("name", ["protocol.yaml", "run/protocol.yaml"])
def test_a_protocol_opens(name):
    protocol = load_protocol(FILES / name)
    assert (protocol.patch.max_area, protocol.fusion.map.coverage) == (0.2, 0.5)
    assert "friction" in protocol.fusion.our_defaults


def test_a_card_a_manifest_and_a_sticker_open():
    (capture,) = read_manifest(FILES / "manifest.csv")
    sticker = physattack.Sticker.load(FILES / "run/patch/sticker.png")
    assert (capture.sticker, capture.distance_m, capture.grade) == ("none", 20, "simulated")
    assert physattack.predict(FILES / "card.yaml", [FILES / capture.file])[0].label == "stop"
    assert 0.18 < sticker.area <= 0.2


def test_a_run_opens_verifies_and_gives_its_report(tmp_path):
    run = physattack.open_run(shutil.copytree(FILES / "run", tmp_path / "run"))
    assert all(check.passed for check in physattack.verify(run))
    assert run.findings["validate"].rates["clean"].n == len(run.frames()) / 4 == 20
    assert run.sticker().id in physattack.rebuild_report(run.path).read_text()
    assert not physattack.compare(run, run)["value"].any()
