"""Commands that run the chain or read its results."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import physattack
from physattack.cli.options import MODEL_HELP, Device, Settings
from physattack.cli.terminal import print_stage, showing_progress

if TYPE_CHECKING:
    from physattack.runs.results import Run

_EXIT = {"passed": 0, "failed": 1, "undecided": 3}


def _finish(result: "Run", gated: bool) -> None:
    model = result.summary["protocol"]["threat"]
    print(
        f"threat: {', '.join(model[k] for k in ('goal', 'knowledge', 'perturbation', 'boundary'))}"
    )
    print(f"report: {result.report}")
    if gated:
        print(f"gate {result.gate.status}: {result.gate.reason}")
        raise Exit(_EXIT[result.gate.status])


def demo(
    out: Annotated[Path, Option(help="The run folder.")] = Path("runs/demo"),
    settings: Settings = None,
    device: Device = "auto",
) -> None:
    """Run the whole chain on a drawn stop sign. It needs no data, download or GPU."""
    with showing_progress() as progress:
        result = physattack.demo(
            out, settings=settings or (), device=device, progress=progress, on_stage=print_stage
        )
    _finish(result, gated=False)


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
) -> None:
    """Run a protocol. Stages whose inputs are unchanged are reused."""
    with showing_progress() as progress:
        result = physattack.run(
            protocol, out, stage or (), settings or (), device,
            progress=progress, on_stage=print_stage,
        )  # fmt: skip
    _finish(result, gate)


def retest(
    run_dir: Annotated[Path, Argument(help="The earlier run.")],
    model: Annotated[str, Option(help=MODEL_HELP)],
    out: Annotated[Path, Option(help="The new run folder.")],
    settings: Settings = None,
    device: Device = "auto",
) -> None:
    """Test a new model: replay the old sticker and optimise a new one. Exits as a gate."""
    with showing_progress() as progress:
        result = physattack.retest(
            run_dir, model, out, settings or (), device, progress, print_stage
        )
    _finish(result, gated=True)


def report(run_dir: Annotated[Path, Argument(help="A run folder.")]) -> None:
    """Rebuild a run's report from its saved results."""
    print(f"report: {physattack.rebuild_report(run_dir)}")
