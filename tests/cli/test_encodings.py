"""Output and files on a computer whose locale is not UTF-8, as on most Windows machines."""

import io
import json
import sys

import pytest

from physattack.protocol.card import SHIPPED
from tests.interface import command_line
from tests.samples import command


def on_a_console(encoding, monkeypatch, *arguments):
    """The exit status, and all that the command printed."""
    console = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    monkeypatch.setattr(sys, "stderr", console)
    return command(*arguments), console.buffer.getvalue().decode(encoding)


@pytest.mark.parametrize("name", command_line())
def test_help_reads_the_same_in_a_western_code_page(name, monkeypatch):
    asked = (*name.split()[1:], "--help")
    status, shown = on_a_console("cp1252", monkeypatch, *asked)
    assert status == 0
    assert shown.startswith(f"Usage: {name}")
    assert shown == on_a_console("utf-8", monkeypatch, *asked)[1]


@pytest.fixture
def card(tmp_path):
    """The reference model, with its stop sign named in Russian."""
    lines = (SHIPPED / "reference.yaml").read_text("utf-8").splitlines()
    names = [f"знак {number}" for number in range(43)]
    names[14] = "стоп"
    lines = [line for line in lines if not line.startswith(("classes:", "file:"))]
    lines += [f"classes: {json.dumps(names, ensure_ascii=False)}"]
    lines += [f"file: {SHIPPED / 'reference.safetensors'}"]
    (tmp_path / "model.yaml").write_text("\n".join(lines), "utf-8")
    return tmp_path / "model.yaml"


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("utf-8", "стоп"), ("cp1251", "стоп"), ("cp1252", r"\u0441\u0442\u043e\u043f")],
)
def test_a_name_is_escaped_only_where_the_code_page_lacks_it(
    encoding, name, card, gtsrb, monkeypatch
):
    picture = gtsrb / "test/Test/00000.png"
    status, shown = on_a_console(encoding, monkeypatch, "predict", card, picture)
    assert status == 0
    assert f": {name} (class 14)" in shown
    status, shown = on_a_console(encoding, monkeypatch, "predict", card, picture, "--json")
    assert json.loads(shown)[0]["label"] == "стоп"


def test_an_error_that_names_a_non_latin_file_is_still_bad_input(monkeypatch, tmp_path):
    status, shown = on_a_console("cp1252", monkeypatch, "run", tmp_path / "止.yaml")
    assert status == 2
    assert r"\u6b62.yaml" in shown
