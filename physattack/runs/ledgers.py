"""Records that outlive a run folder: files that only ever gain a line."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1


def state_folder() -> Path:
    home = os.environ.get("XDG_STATE_HOME") or Path("~/.local/state").expanduser()
    return Path(home) / "physattack"


def entries(ledger: Path) -> list[dict[str, Any]]:
    found = []
    with suppress(OSError):
        for line in ledger.read_text(encoding="utf-8", errors="replace").splitlines():
            with suppress(ValueError, KeyError, TypeError):  # empty, or cut short by a kill
                entry = json.loads(line)
                found += [entry] * (entry["format_version"] <= FORMAT_VERSION)
    return found


def append(ledger: Path, entry: Mapping[str, Any]) -> None:
    ledger.parent.mkdir(parents=True, exist_ok=True)
    with ledger.open("a", encoding="utf-8") as file:
        file.write("\n" + json.dumps({"format_version": FORMAT_VERSION, **entry}))
