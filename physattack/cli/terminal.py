"""Progress and results: bars on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from physattack.progress import Progress

if TYPE_CHECKING:
    from physattack.evidence.findings import Finding

_LOG_EVERY_S = 15.0
_HEADLINES = (
    "clean", "success", "error", "control_plain", "control_random", "harm", "harm_unguarded",
    "harm_clean", "replay", "replay_captured", "reoptimised", "captured_success", "test_clean",
)  # fmt: skip


def _log_lines() -> Progress:
    last: dict[str, float] = {}

    def report(task: str, done: int, total: int) -> None:
        if done >= total or time.monotonic() - last.get(task, -_LOG_EVERY_S) >= _LOG_EVERY_S:
            last[task] = time.monotonic()
            print(f"{task}: {done}/{total}", file=sys.stderr, flush=True)

    return report


@contextmanager
def showing_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _log_lines()
        return
    from rich import progress
    from rich.console import Console

    columns = (progress.TextColumn("{task.description}", markup=False), progress.BarColumn())
    with progress.Progress(
        *columns, progress.MofNCompleteColumn(), progress.TimeElapsedColumn(),
        console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty(),
    ) as bars:  # fmt: skip
        tasks: dict[str, progress.TaskID] = {}

        def report(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task)
            bars.update(tasks[task], completed=done, total=total)
            if done >= total:
                bars.remove_task(tasks.pop(task))

        yield report


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [[str(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def print_stage(name: str, finding: "Finding", reused: bool) -> None:
    words = [str(word) for word in (finding.verdict, finding.grade) if word]
    lines = [f"{name}: {', '.join(words)}{' (reused)' * reused}"]
    lines += [f"  {key:<15} {finding.rates[key]}" for key in _HEADLINES if key in finding.rates]
    described = {"effort": finding.effort, "legend": finding.legend}
    lines += [f"  {key:<15} {value}" for key, value in described.items() if value]
    lines += [f"  {caveat}" for caveat in finding.caveats]
    if any(rate.optimistic for rate in finding.rates.values()):
        lines.append(
            "  The drives behind these images are unknown, so the intervals are optimistic."
        )
    lines += [
        f"  Check '{check.name}' failed: {check.detail} {check.response}".rstrip()
        for check in finding.failed_checks
    ]
    print(*lines, *(f"  {note}" for note in finding.notes), sep="\n", flush=True)
