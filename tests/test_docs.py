import json
import re
import shlex
import shutil

import jsonschema
import pytest
import torch
import yaml
from typer.main import get_command

from physattack.cli.main import app
from physattack.protocol.card import SHIPPED
from physattack.protocol.card_schema import Card
from physattack.protocol.catalogue import CatalogueFile
from physattack.protocol.checking import dotted_keys
from physattack.protocol.editors import json_schema
from physattack.protocol.schema import Protocol
from tests.conftest import ROOT
from tests.samples import as_flags, command, quick_settings

PAGES = [ROOT / "README.md", ROOT / "captures/README.md", *sorted(ROOT.glob("docs/*.md"))]


def commands_in(page):
    blocks = "\n".join(re.findall(r"```\w*\n(.*?)```", page.read_text(), re.S))
    lines = re.findall(r"^\s*physattack (.*)", re.sub(r"\\\n|\n +(?=--)", " ", blocks), re.M)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for words in commands_in(page):
        found = get_command(app)
        while hasattr(found, "commands"):
            found = found.commands[words.pop(0)]
        found.make_context("physattack", words)
    for path, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((.*?)\)", page.read_text())
    ):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert target.exists()
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    ("schema", "pages"),
    [(Protocol, ["protocol", "fusion"]), (Card, ["models"]), (CatalogueFile, ["signs"])],
    ids=["protocol", "card", "catalogue"],
)
def test_the_reference_lists_exactly_the_keys(schema, pages):
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages)
    tables = re.findall(r"\| key \| default .*?\n\n", text, re.S)
    listed, keys = (
        set(re.findall(r"^\| \**`(.*?)`", "".join(tables), re.M)),
        set(dotted_keys(schema)),
    )
    assert keys - {key.rpartition(".")[0] for key in keys} <= listed <= keys


def test_the_json_schemas_are_current_and_take_our_own_files():
    samples = {
        "protocol": [*ROOT.glob("protocols/*"), SHIPPED / "demo.yaml"],
        "card": [SHIPPED / "reference.yaml"],
        "catalogue": [ROOT / "docs/catalogue.yaml"],
    }
    for kind, files in samples.items():
        schema = json.loads((ROOT / f"docs/schemas/{kind}.json").read_text())
        assert schema == json.loads(json.dumps(json_schema(kind))), f"run: physattack schema {kind}"
        for file in files:
            jsonschema.validate(values := yaml.safe_load(file.read_text()), schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(values | {"sede": 1}, schema)


@pytest.mark.slow
def test_the_tutorial_runs(reference, gtsrb, tmp_path, monkeypatch):
    """As written, with shorter searches."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(gtsrb / "test", "test")
    shutil.copytree(gtsrb / "tracks", "drives")
    network = torch.nn.Sequential(reference.original.body).eval()
    torch.onnx.export(network, torch.rand(1, 3, 32, 32), "model.onnx", verbose=False)
    quick = quick_settings(tmp_path) | {
        "data.tracks": "drives",
        "patch.steps": 8,
        "patch.curve": [],
    }
    quick |= {"fusion.frame_rate_hz": 4, "asset.plausible_accuracy": 0}
    shorter = {
        "run": as_flags(quick),
        "harden": ["--epochs", 2, "--samples", 1],
        "init": ["--classes", "gtsrb"],
    }
    for words in commands_in(ROOT / "docs/tutorial.md"):
        allowed = (1, 3) if words[0] == "retest" else (0,)
        assert command(*words, *shorter.get(words[0], [])) in allowed, words
