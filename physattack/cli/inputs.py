"""The command that fetches a data set."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
