"""Running the chain, and reading, comparing and checking its results."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from physattack.api.models import Model, reader_of
from physattack.api.requests import (
    for_sign_off,
    open_run,
    retest_settings,
    retest_stages,
    run_folder,
    with_effort,
    with_model,
)
from physattack.api.results import Run
from physattack.errors import InputError
from physattack.evidence.findings import Effort, Finding
from physattack.evidence.verdicts import Check, Unchecked
from physattack.files import require_no_link_out
from physattack.gate.case_record import SavedCase, is_case
from physattack.gate.comparison import comparison_table
from physattack.gate.history import read_history
from physattack.gate.verification import verify_summary
from physattack.jobs.run import require_own_folder, run_protocol
from physattack.jobs.survey import survey_protocol
from physattack.jobs.sweep import Grid, sweep_protocol
from physattack.progress import Progress, silent
from physattack.protocol.card import SHIPPED, SHIPPED_MODELS, CardFile
from physattack.protocol.schema import Protocol
from physattack.protocol.superseded import load_as_recorded
from physattack.readers.reader import Reader
from physattack.report.case import write_case
from physattack.report.page import write_report
from physattack.report.risks import write_risk_map
from physattack.report.survey import write_survey
from physattack.runs.integrity import finished, protocol_file_check, refuse_failed
from physattack.runs.protocol_files import Settings, load_protocol
from physattack.runs.results import SUMMARY
from physattack.runs.runner import OnStage
from physattack.runs.verify import verify_published, verify_scores
from physattack.runs.withdrawal import withdraw_result


def _quietly(name: str, finding: Finding, reused: bool) -> None:
    """Report no stage."""


def _begin(
    out: Path,
    path: Path,
    settings: Settings,
    model: Model | None,
    device: str,
    effort: Effort | None = None,
) -> tuple[Protocol, Reader]:
    """Whatever goes wrong from here on, `out` no longer shows the gate result of an earlier run."""
    try:
        protocol = load_protocol(path, with_effort(settings, effort))
    except (InputError, OSError):
        withdraw_result(out)
        raise
    require_own_folder(protocol, out)
    withdraw_result(out)
    return with_model(protocol, model, device)


def run(
    protocol: str | Path,
    out: str | Path | None = None,
    stages: Sequence[str] = (),
    settings: Settings = (),
    device: str = "auto",
    model: Model | None = None,
    progress: Progress = silent,
    on_stage: OnStage = _quietly,
    *,
    effort: Effort | None = None,
) -> Run:
    """Run a protocol, reusing the stages that are unchanged.

    Args:
        protocol: The protocol file.
        out: The run folder; by default `runs/NAME`.
        stages: Run only these and the stages that they need.
        settings: Keys to override, as {"patch.max_area": 0.05} or ["patch.max_area=0.05"].
        device: `auto`, `cpu` or `cuda`.
        model: In place of the protocol's: a shipped name, a card, or a loaded model.
        progress: Called with a task's name, the steps done and the steps in all.
        on_stage: Called with each stage's name, its finding, and whether it was reused.
        effort: `quick`, `default` or `thorough`, in place of the protocol's.
    """
    folder = run_folder(protocol, out)
    loaded, classifier = _begin(folder, Path(protocol), settings, model, device, effort)
    stages = [stages] if isinstance(stages, str) else stages
    run_protocol(
        loaded, classifier, folder, stages, write_report, on_stage, progress, tell_early=True
    )
    return Run(folder)


def demo(
    out: str | Path = "runs/demo",
    *,
    stages: Sequence[str] = (),
    settings: Settings = (),
    device: str = "auto",
    model: Model | None = None,
    progress: Progress = silent,
    on_stage: OnStage = _quietly,
) -> Run:
    """The whole chain on drawn signs. The arguments are those of `run`."""
    return run(SHIPPED / "demo.yaml", out, stages, settings, device, model, progress, on_stage)


def retest(
    baseline: str | Path,
    model: Model,
    out: str | Path,
    settings: Settings = (),
    device: str = "auto",
    progress: Progress = silent,
    on_stage: OnStage = _quietly,
    sign_off: bool = False,
    *,
    effort: Effort | None = None,
    stages: Sequence[str] = (),
) -> Run:
    """Run the protocol in `baseline` on a new model, against its old sticker and new ones.

    A `sign_off` takes a seed that nobody has tuned against, and judges on the sealed split.
    `stages` replace those that the baseline ran; the retest and the gate's stage run in any case.
    The other arguments are those of `run`.
    """
    out = Path(out)
    if out.resolve() == Path(baseline).resolve():
        raise InputError(f"{out} is the run to be compared with. Choose another --out.")
    try:
        path, changed = retest_settings(Path(baseline), settings)
    except InputError:
        withdraw_result(out)
        raise
    protocol, classifier = _begin(out, path, changed, model, device, effort)
    protocol = for_sign_off(protocol, classifier) if sign_off else protocol
    stages = retest_stages(Path(baseline), protocol, stages)
    run_protocol(
        protocol,
        classifier,
        out,
        stages,
        write_report,
        on_stage,
        progress,
        sign_off,
        tell_early=True,
    )
    return Run(out)


def rebuild_report(path: str | Path) -> Path:
    """Rebuild a run's report from its saved results, without the model.

    It refuses a summary that the run's tables do not bear out.
    """
    if is_case(Path(path)):
        require_no_link_out(Path(path))
        if failed := [own for own in verify(path, scores=False) if not own.passed]:
            raise InputError(f"{path} cannot be reported. {failed[0].name}: {failed[0].detail}")
        return write_case(SavedCase(Path(path)))
    opened = open_run(path)
    require_no_link_out(opened.path)
    refuse_failed(opened, verify_summary(opened, only_tables=True), "reported")
    return write_report(opened)


def _verify_with_own_model(run: Run, allow_code: bool) -> list[Check]:
    """The card may be anyone's, so its files are compared before any of its code is run."""
    recorded, card = run.audit.model, CardFile.read(run.protocol.model)
    comparable = card.name not in SHIPPED_MODELS and not card.card.defended
    if comparable and card.sha256 not in (None, recorded.sha256):
        return [Check("model", False, "Its files are not those of the run.")]
    if (code := card.code_it_runs) and not allow_code:
        reason = (
            "that the model is the run's, and that it reads the saved examples and views as "
            f"reported. Loading it would run {', '.join(code)}. If you trust it, add --allow-code."
        )
        return [Unchecked("scores", reason)]
    return verify_scores(run, load_as_recorded(run.protocol.model, recorded.identity))


def _verify_case(
    case: SavedCase, model: Model | None, scores: bool, allow_code: bool
) -> list[Check]:
    """Of each claim's run, only the checks that failed or were not made are listed."""
    checks = [*case.checks(), verify_published(case.path, case.record.status)]
    for claim in case.record.claims:
        if (run := case.run_of(claim)) and (run.path / SUMMARY).is_file():
            for own in verify(run.path, model, scores, allow_code):
                name = f"{claim.name}, {own.name}"
                if isinstance(own, Unchecked):
                    checks.append(Unchecked(name, own.detail.removeprefix("Not checked: ")))
                elif not own.passed:
                    checks.append(replace(own, name=name))
    return checks


def verify(
    path: Run | str | Path,
    model: Model | None = None,
    scores: bool = True,
    allow_code: bool = False,
) -> list[Check]:
    """Check a run's hashes, and derive its verdicts and gate again from its tables.

    With `scores`, then score its saved examples and views again, with `model` or the run's own.
    No code that the run's own card names is run without `allow_code`. A case's folder is checked
    claim by claim.
    """
    if not isinstance(path, Run) and is_case(Path(path)):
        return _verify_case(SavedCase(Path(path)), model, scores, allow_code)
    opened = open_run(path)
    checks = [finished(opened), *verify_summary(opened)]
    if all(check.passed for check in checks):
        checks += [protocol_file_check(opened), verify_published(opened.path, opened.gate.status)]
    if not scores or not all(check.passed for check in checks):
        return checks
    if model is not None:
        return checks + verify_scores(opened, reader_of(model))
    try:
        return checks + _verify_with_own_model(opened, allow_code)
    except (InputError, OSError) as error:
        raise InputError(
            f"{error} Name the run's model with --model, or use --no-scores."
        ) from error


def compare(*runs: Run | str | Path) -> pd.DataFrame:
    """Paired differences, new less old: the old model's runs, then the new one's, a seed each."""
    return comparison_table([open_run(run) for run in runs])


def history(path: str | Path | None = None) -> pd.DataFrame:
    """Every gate result in that file, by default this user's, oldest first."""
    if path and not Path(path).is_file():
        raise InputError(f"{path}: no such file.")
    return read_history(Path(path) if path else None)


def sweep(
    protocol: str | Path,
    out: str | Path,
    settings: Settings = (),
    device: str = "auto",
    scheduler: str | None = None,
    progress: Progress = silent,
    *,
    signs: Sequence[str] = (),
    targets: Sequence[str] = (),
    areas: Sequence[float] = (),
    models: Sequence[str] = (),
    seeds: Sequence[int] = (),
    effort: Effort | None = None,
) -> pd.DataFrame:
    """Run every mix of the five lists, and rank the cells by harm.

    An empty list takes the protocol's value. The other arguments are those of `run`.

    Args:
        scheduler: The address of a dask scheduler; without one, the cells run here.
        signs: Classes to put a sticker on. `all` ranks the whole catalogue, a row for each class.
        targets: Classes to be read as, or `any` for an untargeted goal.
        areas: Shares of the face.
        models: Shipped names or cards.
        seeds: Of the attacks.
    """
    settings = with_effort(settings, effort)
    grid = Grid(signs, targets, areas, models, seeds)
    job, write_page = sweep_protocol, write_risk_map
    if grid.every_sign:
        job, write_page = survey_protocol, write_survey
    table = job(
        Path(protocol), settings, grid, Path(out), device, scheduler, write_report, progress
    )
    write_page(table, load_protocol(Path(protocol), settings), Path(out))
    return table
