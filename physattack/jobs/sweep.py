"""`sweep`: one run per sign, target, area, model and seed, here or on a dask cluster."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from physattack.data.classes import canonical, find_class, speed_limit_kmh
from physattack.data.tables import frame_csv
from physattack.driving.scenarios import MUST_STOP
from physattack.errors import InputError, first_line
from physattack.files import digest, write_atomically
from physattack.jobs.folder import job_folder
from physattack.jobs.run import run_protocol
from physattack.models.classifier import Classifier
from physattack.models.devices import choose_device
from physattack.progress import Progress, silent
from physattack.protocol.card import load_card, model_reference
from physattack.protocol.loading import load_protocol
from physattack.protocol.schema import Protocol
from physattack.runs.results import Run
from physattack.runs.withdrawal import withdraw_result

ANY, MAX_CELLS = "any", 10_000
CELL_STAGES = ("fusion",)
Row = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    """`target` is ANY for an untargeted goal."""

    sign: str
    target: str
    area: float
    model: str
    seed: int

    @property
    def name(self) -> str:
        words = re.sub(r"[^a-z0-9_.]+", "-", f"{self.sign} {self.target} {self.area:g}".lower())
        return f"{words[:60]}-{digest(asdict(self))[:8]}"


@dataclass(frozen=True)
class Grid:
    """An empty axis takes the protocol's value."""

    signs: Sequence[str] = ()
    targets: Sequence[str] = ()
    areas: Sequence[float] = ()
    models: Sequence[str] = ()
    seeds: Sequence[int] = ()

    def cells(self, protocol: Protocol) -> list[Cell]:
        if not all(0 < area <= 1 for area in self.areas):
            raise InputError("--area is a share of the face, such as 0.05 or 5%.")
        threat = protocol.threat
        axes = (
            self.signs or [protocol.asset.sign or ""],
            self.targets or [str(threat.target) if threat.goal == "targeted" else ANY],
            self.areas or [protocol.patch.max_area],
            [model_reference(model) for model in self.models] or [protocol.model],
            self.seeds or [protocol.seed],
        )
        every = (Cell(*values) for values in product(*axes))  # type: ignore[arg-type]
        cells = list(dict.fromkeys(c for c in every if canonical(c.sign) != canonical(c.target)))
        if not 0 < len(cells) <= MAX_CELLS:
            raise InputError(f"the sweep has {len(cells)} cells; it may have 1 to {MAX_CELLS:,}.")
        return cells


def scenario_for(sign: str, target: str, usual: str | None) -> str | None:
    """The harm that this misreading threatens; None where we simulate none."""
    if (limit := speed_limit_kmh(sign)) is None:
        return "missed_stop" if canonical(sign) in MUST_STOP else None
    if (read := 0 if canonical(target) == "stop" else speed_limit_kmh(target)) is not None:
        return "needless_braking" if read < limit else "speeding"
    return usual if usual == "needless_braking" and target in ("", ANY) else "speeding"


def protocol_of(cell: Cell, protocol: Protocol, model: Classifier) -> Protocol:
    values = protocol.model_dump()
    indices = (find_class(name, model.classes) for name in (cell.sign, cell.target))
    sign, target = ("" if index is None else model.classes[index] for index in indices)
    own = protocol.asset.sign and find_class(protocol.asset.sign, model.classes) == find_class(
        sign, model.classes
    )
    values |= {
        "model": cell.model,
        "seed": cell.seed,
        "retest": {},
        "gate": {"history": protocol.gate.history},
    }
    values["asset"] |= {"sign": cell.sign} | ({} if own else {"artwork": None, "size_mm": ()})
    values["data"] |= {"captures": None}
    values["patch"] |= {"max_area": cell.area, "curve": (), "sticker": None}
    values["harm"] |= {"scenario": scenario_for(sign, target, protocol.harm.scenario)}
    values["digital"] |= {"goals": ()}
    aimed = {"goal": "targeted", "target": cell.target}
    values["threat"] |= {"goal": "untargeted", "target": None} if cell.target == ANY else aimed
    return Protocol.model_validate(values)


def run_cell(
    protocol: Protocol,
    cell: Cell,
    out: Path,
    device: str,
    threads: int,
    report: Callable[[Run], object],
) -> Row:
    """It never raises: a failure is the cell's row. `threads` is fixed, since sums depend on it."""
    try:
        if not out.is_dir():
            raise InputError(f"this worker cannot see {out}. Workers need the same storage.")
        torch.set_num_threads(threads)
        withdraw_result(folder := out / "cells" / cell.name)
        model = load_card(cell.model).to(choose_device(device))
        own = protocol_of(cell, protocol, model)
        findings = run_protocol(own, model, folder, CELL_STAGES, report).findings
    except Exception as error:
        return asdict(cell) | {"failure": first_line(error)}
    row = asdict(cell) | {"scenario": own.harm.scenario, "run": f"cells/{cell.name}"}
    for stage, name in (("fusion", "harm"), ("validate", "success")):
        if rate := findings[stage].rates.get(name):
            row |= {name: rate.value, f"{name}_low": rate.low, f"{name}_high": rate.high}
            row |= {f"{name}_verdict": str(findings[stage].verdict), "groups": rate.groups}
    validated = findings["validate"]
    beside = {n: validated.rates[n].value for n in ("clean", "error") if n in validated.rates}
    words = {"grade": validated.grade, "legend": validated.legend, "effort": validated.effort}
    caveats = [*validated.caveats, *(check.detail for check in validated.failed_checks)]
    row |= {name: word and str(word) for name, word in words.items()}
    return row | beside | {"caveats": " ".join(caveats) or None}


def _on_cluster(scheduler: str, jobs: list[tuple[Any, ...]]) -> Iterator[Row]:
    """Dask hands a dead worker's cell to another, which resumes its run folder."""
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise InputError("--scheduler needs dask: pip install 'physattack[cluster]'.") from None
    try:
        client = Client(scheduler, timeout=20, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler {scheduler}: {first_line(error)}") from error
    with client:
        cells = {client.submit(run_cell, *job, pure=False): job[1] for job in jobs}
        for future in as_completed(cells, loop=client.loop):
            try:
                yield future.result()
            except Exception as error:  # it killed every worker that tried it
                yield asdict(cells[future]) | {"failure": first_line(error)}


_COLUMNS = [
    "sign", "target", "area", "model", "seed", "scenario", "harm", "harm_low", "harm_high",
    "harm_verdict", "success", "success_low", "success_high", "success_verdict", "clean", "error",
    "groups", "grade", "run", "failure", "legend", "effort", "caveats",
]  # fmt: skip


def sweep_protocol(
    path: Path,
    settings: Any,
    grid: Grid,
    out: Path,
    device: str,
    scheduler: str | None,
    report: Callable[[Run], object],
    progress: Progress = silent,
) -> pd.DataFrame:
    """The cells by harm, then by success, those without either last. Finished ones are reused."""
    protocol, out, rows = load_protocol(path, settings), out.resolve(), []
    jobs = [
        (protocol, c, out, device, torch.get_num_threads(), report) for c in grid.cells(protocol)
    ]
    if scheduler is None:
        choose_device(device)
    with job_folder(out, "sweep", {}):
        progress("cells", 0, len(jobs))
        for row in _on_cluster(scheduler, jobs) if scheduler else (run_cell(*job) for job in jobs):
            rows.append(row)
            progress("cells", len(rows), len(jobs))
        table = pd.DataFrame(rows).reindex(columns=_COLUMNS)
        table = table.sort_values(
            ["harm", "success", *_COLUMNS[:5]],
            ascending=[False] * 2 + [True] * 5,
            ignore_index=True,
        )
        write_atomically(out / "sweep.parquet", table.to_parquet(index=False))
        write_atomically(out / "sweep.csv", frame_csv(table))
    return table
