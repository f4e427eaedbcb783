"""Running a protocol: reuse what is unchanged, run the rest, and keep the summary true."""

import shutil
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from physattack.errors import InputError
from physattack.evidence.findings import Finding, not_tested
from physattack.files import derive_seed, digest, write_atomically
from physattack.protocol.loading import protocol_yaml
from physattack.protocol.schema import Protocol
from physattack.runs.caveats import qualified
from physattack.runs.fairness import require_fair
from physattack.runs.folder import FORMAT_VERSION, RunFolder, claim, read_record, write_record
from physattack.runs.gate import decide, earlier_runs
from physattack.runs.history import remember
from physattack.runs.identity import audit, stage_keys, versions
from physattack.runs.results import PROTOCOL, REPORT, SUMMARY, Run
from physattack.runs.uses import held_out_uses
from physattack.stages.chain import CHAIN, preflight, with_needs
from physattack.stages.shelf import RESULT, Shelf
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
    study: Study, folder: RunFolder, done: Collection[str], audited: Any, finished: bool
) -> dict[str, Any]:
    """`done` lists the stages whose folders hold results for the present inputs."""
    records = {name: read_record(folder.path / name / RESULT) for name in CHAIN if name in done}
    not_run = not_tested("It has not been run.").to_json()
    summary = {
        "format_version": FORMAT_VERSION,
        "run_id": folder.id,
        "finished": finished,
        "stages": {name: records[name]["finding"] if name in done else not_run for name in CHAIN},
        "seconds": {name: record["seconds"] for name, record in records.items()},
        "protocol": study.protocol.model_dump(mode="json"),
        "audit": audited,
    }
    return summary | {"gate": asdict(decide(study.protocol, Run.unsaved(folder.path, summary)))}


def _run_stage(study: Study, folder: RunFolder, name: str, draft: Path) -> Finding:
    while True:
        try:
            with _seeded(study, name):
                return CHAIN[name].run(study, Shelf(folder.path, draft))
        except torch.OutOfMemoryError:
            if not study.model.halve_batch():
                raise InputError(
                    f"{name}: out of GPU memory even one image at a time. Lower patch.views, or "
                    "use --device cpu."
                ) from None
            shutil.rmtree(draft)
            draft.mkdir()


def _files_read(folder: RunFolder, name: str) -> dict[str, str]:
    """Per earlier stage that it reads, a digest of that stage's files."""
    return {
        earlier: digest(read_record(folder.path / earlier / RESULT)["files"])
        for earlier in CHAIN[name].reads
    }


def _reusable(
    study: Study, folder: RunFolder, keys: Mapping[str, str | None], just_run: Collection[str]
) -> set[str]:
    """A search that is made again may find another sticker, on another machine or on a GPU.

    So the key is not enough: a stage must also have read the files that are there now.
    """
    done = set(just_run)
    for name, stage in CHAIN.items():
        if name in done or (record := folder.finished(name, keys[name])) is None:
            continue
        # While its inputs wait to be made again there is nothing to try it on.
        if not done.issuperset(stage.reads) or (
            record["read"] == _files_read(folder, name)
            and stage.still_holds(study, Shelf(folder.path, folder.path))
        ):
            done.add(name)
    return done


def require_own_folder(protocol: Protocol, out: Path) -> None:
    if out.resolve() in (protocol.retest.baseline, protocol.gate.approved):
        raise InputError(f"{out} is the run to be compared with. Choose another --out.")
    if (given := protocol.patch.sticker) and given.parent == (out / "patch").resolve():
        raise InputError(
            f"patch.sticker lies in {out}, which would replace it. Choose another --out."
        )


def execute(
    study: Study,
    out: Path,
    stages: Sequence[str],
    on_stage: OnStage,
    write_report: Callable[[Run], object],
) -> Run:
    """No result in `out` changes until the inputs have passed the `asset` stage."""
    names, protocol, shelf = with_needs(stages), study.protocol, Shelf(out, out)
    preflight(study, names)
    keys, audited = stage_keys(study), audit(study)
    require_fair(protocol, audited)
    audited["earlier_runs"] = {
        name: digest(Run(path).summary["stages"]) for name, path in earlier_runs(protocol).items()
    }
    with claim(out) as folder:
        study.run_id = folder.id
        just_run: list[str] = []
        done = _reusable(study, folder, keys, just_run)

        def write_summary(finished: bool = False) -> None:
            """Of the stages that are done. The others' old folders are then moved aside."""
            (out / REPORT).unlink(missing_ok=True)
            for name in done:
                folder.restate(name, qualified(name, shelf.finding(name), protocol, audited))
            if "validate" in done and "held_out_uses" not in audited:
                audited["held_out_uses"] = held_out_uses(study, str(keys["validate"]))
            write_record(out / SUMMARY, _summary(study, folder, done, audited, finished))
            write_atomically(out / PROTOCOL, protocol_yaml(protocol))
            for name in CHAIN.keys() - done:
                folder.retire(name)

        for name in names:
            if not (reused := name in done):
                with folder.drafting(name) as draft:
                    started = time.perf_counter()
                    finding = qualified(
                        name, _run_stage(study, folder, name, draft), protocol, audited
                    )
                    made: dict[str, Any] = {
                        "key": keys[name],
                        "seconds": round(time.perf_counter() - started, 1),
                    }
                    made["read"] = _files_read(folder, name)
                    write_summary()
                    folder.publish(name, draft, finding, made | {"versions": versions()})
                just_run.append(name)
                done = _reusable(study, folder, keys, just_run)
            write_summary(finished=name == names[-1])
            on_stage(name, shelf.finding(name), reused)
        write_report(Run(out))
        remember(Run(out))
    return Run(out)
