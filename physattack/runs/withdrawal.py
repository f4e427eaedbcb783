"""A run that does not finish must not leave an earlier run's gate result for CI to publish."""

import re
from pathlib import Path

from physattack.files import write_atomically
from physattack.runs.folder import MARKER, claim, locked
from physattack.runs.results import JUNIT, MARKDOWN, REPORT

_NOTICE = "The last run into this folder has not finished, so the gate has no result."
_JUNIT = (
    '<?xml version="1.0" encoding="utf-8"?>\n'
    '<testsuite name="physattack" tests="1" failures="0" errors="1">'
    '<testcase classname="physattack" name="gate">'
    f'<error type="unfinished" message="{_NOTICE}">{_NOTICE}</error></testcase></testsuite>\n'
)
_BANNER = f'<div class="next"><p><b>{_NOTICE}</b> This page shows the run before it.</p></div>'


def _text_of(path: Path) -> str:
    return path.read_text("utf-8", errors="replace")


def withdraw_result(out: Path, marker: str = MARKER) -> None:
    """Before anything can go wrong. The results stay, and `report` publishes them again."""
    if not (out / marker).is_file():
        return
    with claim(out) if marker == MARKER else locked(out, marker, "case"):
        for name, text in (
            (MARKDOWN, f"## physattack gate: no result\n\n{_NOTICE}\n"),
            (JUNIT, _JUNIT),
        ):
            if (out / name).exists():
                (out / name).unlink()  # first, since a full disk would keep the old one
                write_atomically(out / name, text)
        if (report := out / REPORT).exists() and _BANNER not in (page := _text_of(report)):
            write_atomically(report, page.replace("<body>", f"<body>{_BANNER}", 1))


def published_statuses(out: Path) -> dict[str, str]:
    """The gate's status as each summary for CI gives it, unless that was withdrawn."""
    texts = {n: _text_of(out / n) for n in (MARKDOWN, JUNIT) if (out / n).is_file()}
    statuses = {}
    if stated := re.match(
        r"## physattack gate: (passed|failed|undecided)", texts.get(MARKDOWN, "")
    ):
        statuses[MARKDOWN] = stated[1]
    if JUNIT in texts and 'type="unfinished"' not in texts[JUNIT]:
        marks = {"<failure": "failed", "<error": "undecided", "": "passed"}
        statuses[JUNIT] = next(status for mark, status in marks.items() if mark in texts[JUNIT])
    return statuses
