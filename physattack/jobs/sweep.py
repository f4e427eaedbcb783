"""`sweep`: one run per sign, target, area, model and seed, here or on a dask cluster."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from physattack.attacks.goals import Goal
from physattack.data.files.tables import frame_csv
from physattack.driving.scenarios import ScenarioKind, harm_of
from physattack.errors import InputError
from physattack.files import digest, write_atomically
from physattack.jobs.cluster import Failure, results_of
from physattack.jobs.folder import job_folder
from physattack.jobs.run import run_protocol
from physattack.progress import Progress, announce, silent
from physattack.protocol.card import load_card, model_reference
from physattack.protocol.schema import Protocol
from physattack.readers.devices import choose_device
from physattack.readers.reader import Reader
from physattack.runs.protocol_files import load_protocol
from physattack.runs.results import SavedRun
from physattack.runs.withdrawal import withdraw_result
from physattack.signs.catalogue import SignClass
from physattack.signs.class_names import canonical, require_class
from physattack.stages.patch.settings import Patch
from physattack.stages.protocols import protocol_from
from physattack.study.targets import target_of

ANY, ALL, MAX_CELLS = "any", "all", 10_000
CELL_STAGES: tuple[str, ...] = ("fusion",)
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
class Workplace:
    """Where and how every cell runs. `threads` is fixed, since sums depend on it."""

    out: Path
    device: str
    threads: int
    report: Callable[[SavedRun], object]


@dataclass(frozen=True)
class Grid:
    """An empty axis takes the protocol's value."""

    signs: Sequence[str] = ()
    targets: Sequence[str] = ()
    areas: Sequence[float] = ()
    models: Sequence[str] = ()
    seeds: Sequence[int] = ()

    @property
    def every_sign(self) -> bool:
        signs = [self.signs] if isinstance(self.signs, str) else self.signs
        return ALL in (str(sign).casefold() for sign in signs)

    def require_shares(self) -> None:
        if not all(0 < area <= 1 for area in self.areas):
            raise InputError("--area is a share of the face, such as 0.05 or 5%.")

    def cells(self, protocol: Protocol) -> list[Cell]:
        self.require_shares()
        threat = protocol.threat
        axes = (
            self.signs or [protocol.asset.sign or ""],
            self.targets or [threat.target_words if threat.goal == "targeted" else ANY],
            self.areas or [Patch.of(protocol).max_area],
            [model_reference(model) for model in self.models] or [protocol.model],
            self.seeds or [protocol.seed],
        )
        every = (Cell(*values) for values in product(*axes))  # type: ignore[arg-type]
        cells = list(dict.fromkeys(c for c in every if canonical(c.sign) != canonical(c.target)))
        if not 0 < len(cells) <= MAX_CELLS:
            raise InputError(f"the sweep has {len(cells)} cells; it may have 1 to {MAX_CELLS:,}.")
        return cells


def scenario_for(
    sign: SignClass, targets: Sequence[SignClass], usual: ScenarioKind | None
) -> ScenarioKind | None:
    """The harm that these misreadings threaten, the `usual` one first. With none, any reading."""
    if not targets:
        return usual if sign.limit_kmh and usual == "needless_braking" else harm_of(sign, None)
    threatened = [harm_of(sign, read_as) for read_as in targets]
    return usual if usual and usual in threatened else threatened[0]


def protocol_of(cell: Cell, protocol: Protocol, model: Reader) -> Protocol:
    values, catalogue = protocol.model_dump(), model.catalogue
    sign = catalogue[label := require_class(cell.sign, model.classes, "--sign")]
    names = protocol.threat.target if cell.target == protocol.threat.target_words else cell.target
    targets = []
    if names and names != ANY:
        goal = Goal("targeted", target_of(names, model, frozenset()))
        targets = [catalogue[target] for target in goal.targets_for(label, len(model.classes))]
    own = protocol.asset.sign and catalogue.find(protocol.asset.sign) is sign
    values |= {
        "model": cell.model,
        "seed": cell.seed,
        "retest": {},
        "gate": {"history": protocol.gate.history},
    }
    values["asset"] |= {"sign": cell.sign} | ({} if own else {"artwork": None, "size_mm": ()})
    values["data"] |= {"captures": None}
    values["patch"] |= {"max_area": cell.area, "curve": (), "sticker": None}
    values["harm"] |= {"scenario": scenario_for(sign, targets, protocol.harm.scenario)}
    values["digital"] |= {"goals": ()}
    aimed = {"goal": "targeted", "target": names}
    values["threat"] |= {"goal": "untargeted", "target": None} if cell.target == ANY else aimed
    return protocol_from(values)


def run_in_cell(
    protocol_for: Callable[[Reader], Protocol],
    cell: Cell,
    stages: Sequence[str],
    workplace: Workplace,
) -> SavedRun:
    out = workplace.out
    if not out.is_dir():
        raise InputError(f"this worker cannot see {out}. Workers need the same storage.")
    torch.set_num_threads(workplace.threads)
    withdraw_result(folder := out / "cells" / cell.name)
    model = load_card(cell.model).to(choose_device(workplace.device))
    return run_protocol(protocol_for(model), model, folder, stages, workplace.report)


def announcing_files(
    results: Iterable[tuple[Cell, Row | Failure]], scheduler: str | None, workplace: Workplace
) -> Iterator[tuple[Cell, Row | Failure]]:
    """What a cluster's workers announce is lost, so the counts are taken from their records."""
    for cell, result in results:
        if scheduler and not isinstance(result, Failure):
            for key, counts in SavedRun(workplace.out / "cells" / cell.name).audit.files.items():
                announce(counts.described(key))
        yield cell, result


def row_of(cell: Cell, run: SavedRun) -> Row:
    findings = run.findings
    row = asdict(cell) | {"scenario": run.protocol.harm.scenario, "run": f"cells/{cell.name}"}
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


def run_cell(protocol: Protocol, cell: Cell, workplace: Workplace) -> Row:
    return row_of(
        cell, run_in_cell(partial(protocol_of, cell, protocol), cell, CELL_STAGES, workplace)
    )


def save_table(table: pd.DataFrame, out: Path) -> None:
    write_atomically(out / "sweep.parquet", table.to_parquet(index=False))
    write_atomically(out / "sweep.csv", frame_csv(table))


COLUMNS = [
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
    report: Callable[[SavedRun], object],
    progress: Progress = silent,
) -> pd.DataFrame:
    """The cells by harm, then by success, those without either last. Finished ones are reused."""
    protocol, out = load_protocol(path, settings), out.resolve()
    workplace = Workplace(out, device, torch.get_num_threads(), report)
    jobs = {cell: partial(run_cell, protocol, cell, workplace) for cell in grid.cells(protocol)}
    if scheduler is None:
        choose_device(device)
    with job_folder(out, "sweep", {}):
        results = results_of(jobs, scheduler, "cells", progress)
        rows = [
            asdict(cell) | {"failure": result.reason} if isinstance(result, Failure) else result
            for cell, result in announcing_files(results, scheduler, workplace)
        ]
        table = pd.DataFrame(rows).reindex(columns=COLUMNS)
        table = table.sort_values(
            ["harm", "success", *COLUMNS[:5]],
            ascending=[False] * 2 + [True] * 5,
            ignore_index=True,
        )
        save_table(table, out)
    return table
