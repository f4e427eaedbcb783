"""Which new file is which shot of a plan."""

import re
from collections.abc import Mapping

from physattack.errors import InputError
from physattack.field.editing import Cells, Draft


def _waiting(draft: Draft) -> dict[str, Cells]:
    views = [(draft.view(row), row) for row in draft.rows]
    return {
        v.text("shot").lower(): row for v, row in views if v.text("shot") and not v.text("file")
    }


def match_by_name(draft: Draft, files: list[str]) -> list[str]:
    """Give each file whose name holds a shot's code to that shot. Returns the others."""
    waiting, others = _waiting(draft), []
    for file in files:
        words = re.findall(r"[a-z0-9]+", file.rpartition("/")[2].lower())
        if shot := next((word for word in words if word in waiting), None):
            draft.set(waiting.pop(shot), "file", file)
        else:
            others.append(file)
    return others


def match_in_order(draft: Draft, times: Mapping[str, str | None], only: Mapping[str, str]) -> None:
    """Give the files, by time, to the waiting shots that agree with `only`, by their order.

    One extra or missing photo would put a wrong label on all after it, so the counts must agree.
    """
    shots = [
        row for row in _waiting(draft).values()
        if all(draft.view(row).text(c).casefold() in ("", v.casefold()) for c, v in only.items())
    ]  # fmt: skip
    if len({draft.view(row).text("device") for row in shots}) > 1:
        raise InputError("--in-order takes one camera's photos at a time: add --set device=NAME.")
    if len(shots) != len(times):
        raise InputError(
            f"--in-order: {len(times)} new files for {len(shots)} waiting shots. Move spare photos "
            "away, or choose the shots with --set session=NAME. Nothing was changed."
        )
    timed = all(times.values())
    files = sorted(times, key=lambda file: (times[file] or "" if timed else "", file))
    for row, file in zip(shots, files, strict=True):
        draft.set(row, "file", file)
