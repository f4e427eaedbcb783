"""A safety case: many claims, in one gate and one document."""

from functools import partial
from pathlib import Path

import pandas as pd

from physattack.api.requests import with_effort
from physattack.errors import InputError
from physattack.evidence.findings import Effort
from physattack.gate.case_record import ClaimRecord, SavedCase
from physattack.jobs.case import CasePlan, run_case
from physattack.jobs.dry_run import estimate_each
from physattack.jobs.folder import MARKER, require_job_folder
from physattack.progress import Progress, silent
from physattack.readers.devices import choose_device
from physattack.report.case import write_case
from physattack.report.page import write_report
from physattack.runs.protocol_files import Settings
from physattack.runs.record import Status
from physattack.runs.withdrawal import withdraw_result
from physattack.user_code import refusing_to_exit

_PLAIN = ("name", "sign", "hazard", "target", "max_area", "keep_legend", "status", "smallest_area")


def _row(claim: ClaimRecord) -> dict[str, object]:
    row = {name: getattr(claim, name) for name in _PLAIN}
    for name in ("success", "harm"):
        rate = claim.rates.get(name)
        ends = {name: "value", f"{name}_low": "low", f"{name}_high": "high"}
        row |= {column: getattr(rate, part, None) for column, part in ends.items()}
    success = claim.rates.get("success")
    return row | {
        "groups": success and success.groups,
        "grade": success and str(success.grade),
        "legend": claim.legend and str(claim.legend),
        "change": claim.update and claim.update.direction,
        "reason": claim.reason,
        "settle": " ".join(claim.settle),
        "run": claim.run,
    }


class Case(SavedCase):
    """A case's results, read back from its folder. No model is needed."""

    @property
    def status(self) -> Status:
        """`passed`, `failed` or `undecided`. A case with accepted risks can pass."""
        return self.record.status

    @property
    def claims(self) -> pd.DataFrame:
        """A row for each claim. Its `status` is `holds`, `fails`, `undecided` or `accepted`."""
        return pd.DataFrame(map(_row, self.record.claims))


def open_case(path: str | Path) -> Case:
    """A case's saved results."""
    opened = Case(Path(path))
    opened.record  # noqa: B018  (it refuses any other folder)
    return opened


def _plan(
    file: str | Path, settings: Settings, model: str | Path | None, baseline: str | Path | None
) -> CasePlan:
    return CasePlan.read(Path(file), settings, model, Path(baseline) if baseline else None)


def _require_own_folder(out: Path, baseline: str | Path | None) -> None:
    if baseline and out.resolve() == Path(baseline).resolve():
        raise InputError(f"{out} is the case to be compared with. Choose another --out.")
    require_job_folder(out, "case", {})


@refusing_to_exit()
def case(
    file: str | Path,
    out: str | Path,
    settings: Settings = (),
    device: str = "auto",
    scheduler: str | None = None,
    progress: Progress = silent,
    *,
    model: str | Path | None = None,
    baseline: str | Path | None = None,
    effort: Effort | None = None,
) -> Case:
    """Judge every claim of a case file. The other arguments are those of `sweep`.

    Args:
        model: In place of the protocol's: a shipped name or a card.
        baseline: The folder of this case for an earlier model. Its stickers are replayed and
            optimised further, and each claim is compared with it.
    """
    _require_own_folder(out := Path(out), baseline)
    withdraw_result(out, MARKER)
    plan = _plan(file, with_effort(settings, effort), model, baseline)
    run_case(plan, out, device, scheduler, write_report, write_case, progress)
    return Case(out)


def estimate_case(
    file: str | Path,
    out: str | Path,
    settings: Settings = (),
    device: str = "auto",
    progress: Progress = silent,
    *,
    model: str | Path | None = None,
    baseline: str | Path | None = None,
    effort: Effort | None = None,
) -> pd.DataFrame:
    """The table of `estimate_sweep`, for the arguments of `case`."""
    _require_own_folder(Path(out), baseline)
    plan = _plan(file, with_effort(settings, effort), model, baseline)
    cells = {cell: partial(cell.protocol, plan.protocol) for cell in plan.cells}
    return estimate_each(
        cells, lambda cell: cell.stages, Path(out).resolve(), choose_device(device), progress
    )
