"""Dry runs: what `run`, `retest` and `sweep` would take. They write nothing."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from physattack.api.models import Model
from physattack.api.requests import (
    for_sign_off,
    retest_settings,
    retest_stages,
    run_folder,
    with_effort,
    with_model,
)
from physattack.evidence.findings import Effort
from physattack.jobs.dry_run import estimate_cells, estimate_protocol
from physattack.jobs.run import require_own_folder
from physattack.jobs.sweep import Grid
from physattack.progress import Progress, silent
from physattack.readers.devices import choose_device
from physattack.runs.protocol_files import Settings, load_protocol


def estimate_run(
    protocol: str | Path,
    out: str | Path | None = None,
    stages: Sequence[str] = (),
    settings: Settings = (),
    device: str = "auto",
    model: Model | None = None,
    progress: Progress = silent,
    *,
    effort: Effort | None = None,
) -> pd.DataFrame:
    """Check the inputs of `run`, whose arguments these are, and time a few passes of the model.

    It returns a row for each `stage`. Its `action` is `run`, `reused` or `not tested`, for which
    there is a `reason`. `minutes` is for attacks that meet no doubt, and `most_minutes` for those
    that escalate in full.
    `memory_gb` is the peak of the whole process, and `gpu_memory_gb` that on a GPU.
    """
    folder = run_folder(protocol, out)
    loaded = load_protocol(Path(protocol), with_effort(settings, effort))
    require_own_folder(loaded, folder)
    stages = [stages] if isinstance(stages, str) else stages
    return estimate_protocol(*with_model(loaded, model, device), folder, stages, progress)


def estimate_retest(
    baseline: str | Path,
    model: Model,
    out: str | Path,
    settings: Settings = (),
    device: str = "auto",
    progress: Progress = silent,
    sign_off: bool = False,
    *,
    effort: Effort | None = None,
    stages: Sequence[str] = (),
) -> pd.DataFrame:
    """The table of `estimate_run`, for the arguments of `retest`."""
    folder = Path(out)
    path, changed = retest_settings(Path(baseline), with_effort(settings, effort))
    loaded = load_protocol(path, changed)
    require_own_folder(loaded, folder)
    protocol, classifier = with_model(loaded, model, device)
    protocol = for_sign_off(protocol, classifier) if sign_off else protocol
    stages = retest_stages(Path(baseline), protocol, stages)
    return estimate_protocol(protocol, classifier, folder, stages, progress, sign_off)


def estimate_sweep(
    protocol: str | Path,
    out: str | Path,
    settings: Settings = (),
    device: str = "auto",
    progress: Progress = silent,
    *,
    signs: Sequence[str] = (),
    targets: Sequence[str] = (),
    areas: Sequence[float] = (),
    models: Sequence[str] = (),
    seeds: Sequence[int] = (),
    effort: Effort | None = None,
) -> pd.DataFrame:
    """The table of `estimate_run` for each `cell` of `sweep`, as timed on this machine."""
    loaded = load_protocol(Path(protocol), with_effort(settings, effort))
    grid = Grid(signs, targets, areas, models, seeds)
    return estimate_cells(loaded, grid, Path(out).resolve(), choose_device(device), progress)
