"""The command that judges a safety case."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import physattack
from physattack.cli.chain import EXIT
from physattack.cli.options import MODEL_HELP, Device, DryRun, EffortLevel, Settings
from physattack.cli.terminal import print_estimate, print_table, showing_progress


def case(
    file: Annotated[Path, Argument(help="A list of claims.")],
    out: Annotated[Path, Option(help="The folder for the claims' runs and the document.")],
    model: Annotated[str | None, Option(help=f"In place of the protocol's: {MODEL_HELP}")] = None,
    baseline: Annotated[
        Path | None, Option(help="The case's folder for an earlier model, to retest and compare.")
    ] = None,
    scheduler: Annotated[str | None, Option(help="The address of a dask scheduler.")] = None,
    settings: Settings = None,
    device: Device = "auto",
    effort: EffortLevel = None,
    dry_run: DryRun = False,
) -> None:
    """Judge every claim of a safety case, and write one document. Exits as a gate."""
    from physattack.report.case import STATUS_WORDS, headline, update_lines

    choices: dict[str, Any] = {"model": model, "baseline": baseline, "effort": effort}
    if dry_run:
        with showing_progress() as progress:
            table = physattack.estimate_case(file, out, settings or (), device, progress, **choices)
        print(f"{table['cell'].nunique()} claims, one after another on this machine:")
        print_estimate(table)
        return
    with showing_progress() as progress:
        result = physattack.case(file, out, settings or (), device, scheduler, progress, **choices)
    record, rows = result.record, []
    for claim in record.worst_first:
        rates = (claim.rates.get(name) for name in ("success", "harm"))
        shown = [f"{r.value:.0%} [{r.low:.0%}, {r.high:.0%}]" if r and r.n else "-" for r in rates]
        area = f"{claim.smallest_area:.1%}" if claim.smallest_area else "-"
        grade = claim.rates["success"].grade if claim.rates else "-"
        rows.append([claim.name, STATUS_WORDS[claim.status], area, shown[0], grade, shown[1]])
    print_table(["claim", "", "smallest area", "success", "grade", "harm (simulated)"], rows)
    for claim in record.worst_first:
        if claim.status == "undecided" or (claim.accepted and claim.status == "fails"):
            print(f"{claim.name}: {' '.join(claim.settle) or claim.reason}")
    for direction, line in update_lines(record):
        print(f"{direction}: {line}")
    print(f"report: {result.report}\n{headline(record)} {record.tally}")
    raise Exit(EXIT[record.status])
