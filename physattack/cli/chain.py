"""Commands that run the chain or read its results."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Exit, Option

import physattack
from physattack.cli.findings import StagePrinter, print_conclusion
from physattack.cli.options import (
    MANY,
    MODEL_HELP,
    Device,
    DryRun,
    EffortLevel,
    Settings,
    Verbose,
    numbers,
    words,
)
from physattack.cli.sweeps import print_cells
from physattack.cli.terminal import print_estimate, showing_progress

if TYPE_CHECKING:
    from physattack.api.results import Run
    from physattack.evidence.findings import Effort

EXIT = {"passed": 0, "failed": 1, "undecided": 3}


def _effort(word: str | None) -> "Effort | None":
    """The library checks the word."""
    return cast("Effort | None", word)


def _finish(result: "Run", gated: bool, verbose: bool) -> None:
    print_conclusion(result, gated, verbose)
    if gated:
        raise Exit(EXIT[result.gate.status])


def demo(
    out: Annotated[Path, Option(help="The run folder.")] = Path("runs/demo"),
    settings: Settings = None,
    device: Device = "auto",
    verbose: Verbose = False,
) -> None:
    """Run the whole chain on a drawn stop sign. It needs no data, download or GPU."""
    with showing_progress() as progress:
        result = physattack.demo(
            out,
            settings=settings or (),
            device=device,
            progress=progress,
            on_stage=StagePrinter(verbose),
        )
    _finish(result, False, verbose)


def run(
    protocol: Annotated[Path, Argument(help="A protocol file.")],
    out: Annotated[Path | None, Option(help="The run folder; by default runs/NAME.")] = None,
    stage: Annotated[
        list[str] | None, Option(help="Only this stage and those it needs. Repeatable.")
    ] = None,
    settings: Settings = None,
    device: Device = "auto",
    gate: Annotated[
        bool, Option("--gate", help="Exit with 1 if the gate fails, 3 if it is undecided.")
    ] = False,
    effort: EffortLevel = None,
    dry_run: DryRun = False,
    verbose: Verbose = False,
) -> None:
    """Run a protocol. Stages whose inputs are unchanged are reused."""
    if dry_run:
        with showing_progress() as progress:
            table = physattack.estimate_run(
                protocol, out, stage or (), settings or (), device,
                progress=progress, effort=_effort(effort),
            )  # fmt: skip
        print_estimate(table)
        return
    with showing_progress() as progress:
        result = physattack.run(
            protocol, out, stage or (), settings or (), device,
            progress=progress, on_stage=StagePrinter(verbose), effort=_effort(effort),
        )  # fmt: skip
    _finish(result, gate, verbose)


def retest(
    run_dir: Annotated[Path, Argument(help="The earlier run.")],
    model: Annotated[str, Option(help=MODEL_HELP)],
    out: Annotated[Path, Option(help="The new run folder.")],
    settings: Settings = None,
    device: Device = "auto",
    sign_off: Annotated[
        bool, Option("--sign-off", help="Use the model's own seed, and judge on the sealed split.")
    ] = False,
    effort: EffortLevel = None,
    stage: Annotated[
        list[str] | None,
        Option(
            help="Beside the retest, this stage, and not all that the baseline ran. Repeatable."
        ),
    ] = None,
    dry_run: DryRun = False,
    verbose: Verbose = False,
) -> None:
    """Test a new model: replay the old sticker and optimise a new one. Exits as a gate."""
    if dry_run:
        with showing_progress() as progress:
            table = physattack.estimate_retest(
                run_dir, model, out, settings or (), device, progress, sign_off,
                effort=_effort(effort), stages=stage or (),
            )  # fmt: skip
        print_estimate(table)
        return
    with showing_progress() as progress:
        result = physattack.retest(
            run_dir, model, out, settings or (), device, progress, StagePrinter(verbose), sign_off,
            effort=_effort(effort), stages=stage or (),
        )  # fmt: skip
    _finish(result, True, verbose)


def sweep(
    protocol: Annotated[Path, Argument(help="A protocol file.")],
    out: Annotated[Path, Option(help="The folder for the cells and the risk map.")],
    sign: Annotated[list[str] | None, Option(help=f"A class, or all. {MANY}")] = None,
    target: Annotated[list[str] | None, Option(help=f"A class, or any. {MANY}")] = None,
    area: Annotated[list[str] | None, Option(help=f"Such as 5%. {MANY}")] = None,
    model: Annotated[list[str] | None, Option(help=f"{MODEL_HELP} Repeatable.")] = None,
    seed: Annotated[list[str] | None, Option(help=MANY)] = None,
    scheduler: Annotated[str | None, Option(help="The address of a dask scheduler.")] = None,
    settings: Settings = None,
    device: Device = "auto",
    effort: EffortLevel = None,
    dry_run: DryRun = False,
) -> None:
    """Rank signs x targets x areas x models x seeds by harm, or all signs by their weakness."""
    choices: dict[str, Any] = {
        "signs": words(sign),
        "targets": words(target),
        "areas": numbers(area, "--area"),
        "models": model or (),
        "seeds": [int(value) for value in numbers(seed, "--seed")],
        "effort": effort,
    }
    if dry_run:
        with showing_progress() as progress:
            table = physattack.estimate_sweep(
                protocol, out, settings or (), device, progress, **choices
            )
        print(f"{table['cell'].nunique()} cells, one after another on this machine:")
        print_estimate(table)
        return
    with showing_progress() as progress:
        table = physattack.sweep(
            protocol, out, settings or (), device, scheduler, progress, **choices
        )
    print_cells(table)
    print(f"{'ranking' if 'status' in table else 'risk map'}: {out / 'report.html'}")
    raise Exit(3 if table["failure"].notna().any() else 0)
