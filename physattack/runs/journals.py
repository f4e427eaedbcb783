"""Records that outlive a run folder: files that only ever gain a line."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

FORMAT_VERSION = 1


def state_folder() -> Path:
    """The platform's own, unless $XDG_STATE_HOME is set or release 0.1 left records elsewhere.

    That release followed Linux's rule on every platform.
    """
    xdg = os.environ.get("XDG_STATE_HOME")
    as_on_linux = Path(xdg or "~/.local/state").expanduser() / "physattack"
    if xdg or as_on_linux.is_dir():
        return as_on_linux
    return user_state_path("physattack", appauthor=False)


def entries(journal: Path) -> list[dict[str, Any]]:
    found = []
    with suppress(OSError):
        for line in journal.read_text(encoding="utf-8", errors="replace").splitlines():
            with suppress(ValueError, KeyError, TypeError):  # empty, or cut short by a kill
                entry = json.loads(line)
                found += [entry] * (entry["format_version"] <= FORMAT_VERSION)
    return found


def append(journal: Path, entry: Mapping[str, Any]) -> None:
    journal.parent.mkdir(parents=True, exist_ok=True)
    with journal.open("a", encoding="utf-8") as file:
        file.write("\n" + json.dumps({"format_version": FORMAT_VERSION, **entry}))
