"""Running the chain, and reading, comparing and checking its results."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from physattack.api.models import Model, classifier_of
from physattack.errors import InputError
from physattack.evidence.findings import Finding
from physattack.evidence.verdicts import Check
from physattack.progress import Progress, silent
from physattack.protocol.card import SHIPPED, model_reference
from physattack.protocol.loading import Settings, load_protocol, setting_pairs
from physattack.protocol.schema import Protocol
from physattack.protocol.superseded import load_as_recorded
from physattack.report.page import write_report
from physattack.report.risks import write_risk_map
from physattack.runs import history as ledger
from physattack.runs.comparison import comparison_table
from physattack.runs.integrity import finished, refuse_failed
from physattack.runs.results import PROTOCOL, SUMMARY, Run
from physattack.runs.runner import OnStage, choose_device, execute, require_own_folder
from physattack.runs.sweeping import Grid, sweep_protocol
from physattack.runs.verifying import verify_files, verify_published, verify_scores
from physattack.runs.withdrawal import withdraw_result
from physattack.stages.study import Study


def _quietly(name: str, finding: Finding, reused: bool) -> None:
    """Report no stage."""


def _study(protocol: Protocol, model: Model | None, device: str, progress: Progress) -> Study:
    where = choose_device(device)
    if isinstance(model, str | Path):
        protocol = protocol.model_copy(update={"model": model_reference(model)})
    elif model is not None:
        protocol = protocol.model_copy(update={"model": "given from Python"})
    classifier = classifier_of(protocol.model if model is None else model)
    return Study(protocol, classifier.to(where), progress=progress)


def _protocol_for(out: Path, path: Path, settings: Settings) -> Protocol:
    """Whatever goes wrong from here on, `out` no longer shows the gate result of an earlier run."""
    try:
        protocol = load_protocol(path, settings)
    except (InputError, OSError):
        withdraw_result(out)
        raise
    require_own_folder(protocol, out)
    withdraw_result(out)
    return protocol


def run(
    protocol: str | Path,
    out: str | Path | None = None,
    stages: Sequence[str] = (),
    settings: Settings = (),
    device: str = "auto",
    model: Model | None = None,
    progress: Progress = silent,
    on_stage: OnStage = _quietly,
) -> Run:
    """Run a protocol into `out` (by default `runs/NAME`), reusing the stages that are unchanged.

    `stages` limits it to those and what they need. `settings` overrides keys of the protocol,
    and `model` its model.
    """
    folder = Path("runs") / Path(protocol).stem if out is None else Path(out)
    study = _study(_protocol_for(folder, Path(protocol), settings), model, device, progress)
    return execute(
        study, folder, [stages] if isinstance(stages, str) else stages, on_stage, write_report
    )


def demo(out: str | Path = "runs/demo", **options: Any) -> Run:
    """The whole chain on drawn signs. It takes the options of `run`."""
    return run(SHIPPED / "demo.yaml", out, **options)


def retest(
    baseline: str | Path,
    model: Model,
    out: str | Path,
    settings: Settings = (),
    device: str = "auto",
    progress: Progress = silent,
    on_stage: OnStage = _quietly,
    sign_off: bool = False,
) -> Run:
    """Run the protocol in `baseline` on a new model, against its old sticker and new ones.

    A `sign_off` takes a seed that nobody has tuned against, and judges on the sealed split.
    """
    if Path(out).resolve() == Path(baseline).resolve():
        raise InputError(f"{out} is the run to be compared with. Choose another --out.")
    try:
        earlier = open_run(baseline)
        if not earlier.path.joinpath(PROTOCOL).is_file():
            raise InputError(f"{earlier.path} has lost its {PROTOCOL}.")
        changed = dict(setting_pairs(settings))
    except InputError:
        withdraw_result(Path(out))
        raise
    changed |= {"retest.baseline": str(earlier.path), "retest.model": None}
    changed |= {"seed": _fresh_seed(Path(out))} if sign_off else {}
    protocol = _protocol_for(Path(out), earlier.path / PROTOCOL, changed)
    study = _study(protocol, model, device, progress)
    study.sign_off = sign_off
    return execute(study, Path(out), (), on_stage, write_report)


def _fresh_seed(out: Path) -> int:
    """Drawn once for each folder, so that a sign-off resumes, and cannot be rolled again there."""
    if (out / SUMMARY).is_file() and (audit := open_run(out).summary["audit"])["sign_off"]:
        return int(audit["seed"])
    return secrets.randbits(31)


def open_run(path: Run | str | Path) -> Run:
    """A run's saved results."""
    opened = path if isinstance(path, Run) else Run(Path(path))
    if "stages" not in opened.summary:
        raise InputError(f"{path} is not a physattack run.")
    return opened


def rebuild_report(path: str | Path) -> Path:
    """Rebuild a run's report from its saved results, without the model.

    It refuses a summary that the run's tables do not bear out.
    """
    opened = open_run(path)
    refuse_failed(opened, verify_files(opened, only_tables=True), "reported")
    return write_report(opened)


def verify(path: Run | str | Path, model: Model | None = None, scores: bool = True) -> list[Check]:
    """Check a run's hashes, and derive its verdicts and gate again from its tables.

    Then score its saved examples again, with `model` or the run's own.
    """
    opened = open_run(path)
    checks = [finished(opened), *verify_files(opened)]
    if all(check.passed for check in checks):
        checks.append(verify_published(opened))
    if not scores or not all(check.passed for check in checks):
        return checks
    try:
        if model is None:
            identity = opened.summary["audit"]["model"]["identity"]
            model = load_as_recorded(opened.protocol.model, identity)
        classifier = classifier_of(model)
    except InputError as error:
        raise InputError(
            f"{error} Name the run's model with --model, or use --no-scores."
        ) from error
    return checks + verify_scores(opened, classifier)


def compare(*runs: Run | str | Path) -> pd.DataFrame:
    """Paired differences, new less old: the old model's runs, then the new one's, a seed each."""
    return comparison_table([open_run(run) for run in runs])


def history(path: str | Path | None = None) -> pd.DataFrame:
    """Every gate result in that file, by default this user's, oldest first."""
    if path and not Path(path).is_file():
        raise InputError(f"{path}: no such file.")
    return ledger.history(Path(path) if path else None)


def sweep(
    protocol: str | Path,
    out: str | Path,
    settings: Settings = (),
    device: str = "auto",
    scheduler: str | None = None,
    progress: Progress = silent,
    **grid: Any,
) -> pd.DataFrame:
    """Run every mix of the lists `signs`, `targets`, `areas`, `models` and `seeds`, by harm."""
    table = sweep_protocol(
        Path(protocol), settings, Grid(**grid), Path(out), device, scheduler, write_report, progress
    )
    write_risk_map(
        table, load_protocol(Path(protocol), settings).model_dump(mode="json"), Path(out)
    )
    return table
