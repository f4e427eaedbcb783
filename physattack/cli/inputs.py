"""Commands about inputs: fetching a data set, and describing the files that users write."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from physattack.cli.terminal import showing_progress
from physattack.datasets.fetching import GTSRB_URL, fetch_gtsrb
from physattack.errors import InputError, did_you_mean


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


def schema(
    kind: Annotated[
        str, Argument(help="protocol, card, catalogue, case, device, weather or printer.")
    ],
) -> None:
    """Print the JSON Schema of a file that you write, for your editor."""
    from physattack.jobs.editors import SCHEMAS, json_schema

    if kind not in SCHEMAS:
        raise InputError(f"there is no schema '{kind}'. {did_you_mean(kind, SCHEMAS)}")
    print(json.dumps(json_schema(kind), indent=1))
