"""Commands about data: fetching a data set, and checking captured photos."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from physattack.cli.options import AsJson
from physattack.cli.terminal import showing_progress
from physattack.data.fetching import GTSRB_URL, fetch_gtsrb
from physattack.errors import InputError


def fetch(
    name: Annotated[str, Argument(help="gtsrb")],
    out: Annotated[Path, Option(help="The folder to unpack into.")] = Path("gtsrb"),
    url: Annotated[str, Option(help="A mirror that holds the publishers' files.")] = GTSRB_URL,
) -> None:
    """Download a data set from its publishers, verify it and unpack it."""
    if name.casefold() != "gtsrb":
        raise InputError(f"there is no data set '{name}'. Choose gtsrb.")
    with showing_progress() as progress:
        print(f"GTSRB is in {fetch_gtsrb(out, url, progress=progress)}")


def check(
    manifest: Annotated[Path, Argument(help="A capture manifest (CSV).")], as_json: AsJson = False
) -> None:
    """Read a capture manifest and its photos, and show each row as it was understood."""
    from physattack.field.manifest import read_manifest

    captures = read_manifest(manifest)
    if as_json:
        rows = [{k.rstrip("_"): v for k, v in asdict(capture).items()} for capture in captures]
        print(json.dumps(rows, indent=2))
        return
    for c in captures:
        print(f"{c.file}: {c.sign}, sticker {c.sticker}, {c.device}, route {c.route}, box {c.box}")
    print(f"{len(captures)} photos")
