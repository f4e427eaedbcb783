"""A program or a script written against a release keeps working, and editors see its real types."""

import json
import subprocess
import sys

import pytest
from mypy import api as mypy

from tests.conftest import ROOT
from tests.interface import REQUIRED, command_line, python_interface

RELEASED = json.loads((ROOT / "tests/formats/1/interface.json").read_text())


def breaks(old, new, where=""):
    """Whatever is gone or changed, and whatever is new and cannot be left out."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        by_keyword_before = isinstance(old, list) and old[0] is None and old[1:] == new[1:]
        return [] if old == new or by_keyword_before else [f"{where}: {old} is now {new}"]
    found = [f"{where} {name} is gone" for name in old.keys() - new.keys()]
    for name, value in new.items():
        if name in old:
            found += breaks(old[name], value, f"{where} {name}")
        elif isinstance(value, list) and value[-1] == REQUIRED:
            found.append(f"{where} {name} is new and required")
    return found


def test_every_released_name_and_parameter_is_kept():
    assert breaks(RELEASED["python"], python_interface()) == []


def test_every_released_command_and_flag_is_kept():
    assert breaks(RELEASED["command line"], command_line()) == []


@pytest.mark.parametrize(
    "change",
    [{"out": [2, "None"]}, {"out": [1, "'runs'"]}, {"effort": [None, REQUIRED]}],
    ids=["moved", "default", "required"],
)
def test_a_planted_break_is_noticed(change):
    released = RELEASED["python"]["run"]
    assert len(breaks(released, released | change)) == 1


def test_help_does_not_import_torch():
    program = (
        "import sys, contextlib\nfrom physattack.cli.main import main\n"
        "for words in ([], ['run'], ['harden'], ['captures', 'import']):\n"
        "    with contextlib.suppress(SystemExit): main([*words, '--help'])\n"
        "sys.exit('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("Usage:")) == (0, 4)


@pytest.mark.slow
def test_mypy_sees_the_real_signatures_in_a_users_script(tmp_path, monkeypatch):
    (script := tmp_path / "script.py").write_text(
        "import physattack\n"
        "run = physattack.run('protocol.yaml', stages=['patch'])\n"
        "high: float = run.findings['patch'].rates['success'].high\n"
        "physattack.harden('reference', 'data', 'out', epochs=2, protect=['stop'])\n"
        "physattack.harden('reference', 'data', 'out', epoch=2)\n"
        "physattack.sweep('protocol.yaml', 'out', areas=['large'])\n"
        "status: int = run.gate.status\n"
        "physattack.retset\n"
    )
    monkeypatch.chdir(ROOT)
    lines = mypy.run([str(script), "--follow-imports=silent"])[0].splitlines()
    errors = [(int(x.split(":")[1]), x.rpartition("[")[2][:-1]) for x in lines if ": error:" in x]
    assert errors == [(5, "call-arg"), (6, "list-item"), (7, "assignment"), (8, "attr-defined")]
