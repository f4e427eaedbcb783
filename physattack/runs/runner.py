"""Running a protocol: reuse what is unchanged, run the rest, and keep the summary true."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from physattack.errors import InputError
from physattack.evidence.findings import Finding, not_tested
from physattack.files import derive_seed, write_atomically, write_json
from physattack.protocol.loading import protocol_yaml
from physattack.runs.fairness import require_fair
from physattack.runs.folder import FORMAT_VERSION, RunFolder, claim
from physattack.runs.gate import decide
from physattack.runs.history import remember
from physattack.runs.identity import audit, stage_keys
from physattack.runs.results import JUNIT, MARKDOWN, PROTOCOL, REPORT, SUMMARY, Run
from physattack.runs.uses import held_out_uses
from physattack.stages.chain import CHAIN, preflight, with_needs
from physattack.stages.shelf import Shelf
from physattack.stages.study import Study

OnStage = Callable[[str, Finding, bool], None]
"""Called with each stage's name, its finding, and whether it was reused."""


def choose_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"--device is '{name}'; choose auto, cpu or cuda.")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: PyTorch finds no CUDA device here. Use --device cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def _seeded(study: Study, stage: str) -> Iterator[None]:
    """A random model draws from torch's global generator, so give it one per stage."""
    device = study.model.device
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(derive_seed(study.protocol.seed, stage))
        yield


def _summary(
    study: Study, folder: RunFolder, records: dict[str, Any], audited: Any
) -> dict[str, Any]:
    findings = {
        name: Finding.from_json(record["finding"]) if record else not_tested("It has not been run.")
        for name, record in records.items()
    }
    summary = {
        "format_version": FORMAT_VERSION,
        "run_id": folder.id,
        "stages": {name: finding.to_json() for name, finding in findings.items()},
        "seconds": {name: record["seconds"] for name, record in records.items() if record},
        "protocol": study.protocol.model_dump(mode="json"),
        "audit": audited,
    }
    return summary | {"gate": asdict(decide(study.protocol, Run.unsaved(folder.path, summary)))}


def _run_stage(
    study: Study, folder: RunFolder, name: str, key: str, before: Callable[[], None]
) -> None:
    while True:
        try:
            with folder.drafting(name) as draft, _seeded(study, name):
                started = time.perf_counter()
                finding = CHAIN[name].run(study, Shelf(folder.path, draft))
                before()
                return folder.publish(name, draft, key, finding, time.perf_counter() - started)
        except torch.OutOfMemoryError:
            if not study.model.halve_batch():
                raise InputError(
                    f"{name}: out of GPU memory even one image at a time. Lower patch.views, or "
                    "use --device cpu."
                ) from None


def execute(
    study: Study,
    out: Path,
    stages: Sequence[str],
    on_stage: OnStage,
    write_report: Callable[[Run], object],
) -> Run:
    """Nothing in `out` changes until the inputs have passed the `asset` stage."""
    names = with_needs(stages)
    if out.resolve() in (study.protocol.retest.baseline, study.protocol.gate.approved):
        raise InputError(f"{out} is the run to be compared with. Choose another --out.")
    if (given := study.protocol.patch.sticker) and given.parent == (out / "patch").resolve():
        raise InputError(
            f"patch.sticker lies in {out}, which would replace it. Choose another --out."
        )
    preflight(study, names)
    keys, audited = stage_keys(study), audit(study)
    require_fair(study.protocol, audited)
    with claim(out) as folder:
        study.run_id = folder.id
        records = {name: folder.finished(name, key) for name, key in keys.items()}

        def clear_outdated() -> None:
            for shown in (REPORT, MARKDOWN, JUNIT):
                (out / shown).unlink(missing_ok=True)
            if records["validate"] and "held_out_uses" not in audited:
                audited["held_out_uses"] = held_out_uses(study, str(keys["validate"]))
            write_json(out / SUMMARY, _summary(study, folder, records, audited))
            write_atomically(out / PROTOCOL, protocol_yaml(study.protocol))
            for name in CHAIN:
                if records[name] is None:
                    folder.retire(name)

        for name in names:
            reused = records[name] is not None
            if not reused:
                _run_stage(study, folder, name, str(keys[name]), clear_outdated)
                records[name] = folder.finished(name, keys[name])
            clear_outdated()
            on_stage(name, Shelf(out, out).finding(name), reused)
        write_report(Run(out))
        remember(Run(out))
    return Run(out)
