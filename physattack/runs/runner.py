"""Carrying out a plan: reuse what is unchanged, run the rest, and keep the summary true."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import torch

from physattack.errors import InputError
from physattack.evidence.findings import Finding, not_tested
from physattack.files import derive_seed, digest, write_atomically
from physattack.protocol.loading import protocol_yaml
from physattack.runs.audit import versions
from physattack.runs.caveats import qualified
from physattack.runs.folder import FORMAT_VERSION, RunFolder, read_record, write_record
from physattack.runs.held_out_uses import held_out_uses
from physattack.runs.planning import RunPlan
from physattack.runs.record import Decision
from physattack.runs.results import PROTOCOL, REPORT, SUMMARY, Run
from physattack.stages.chain import CHAIN
from physattack.stages.result import NotTested
from physattack.stages.store import RESULT, StageStore

OnStage = Callable[[str, Finding, bool], None]
"""Called with each stage's name, its finding, and whether it was reused."""


def choose_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"--device is '{name}'; choose auto, cpu or cuda.")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: PyTorch finds no CUDA device here. Use --device cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """A random model draws from torch's global generator, so give it one per stage."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


class Runner:
    """No result in the folder changes until the inputs have passed the `asset` stage."""

    def __init__(self, plan: RunPlan, folder: RunFolder, decide: Callable[[Run], Decision]) -> None:
        self._plan, self._folder, self._decide = plan, folder, decide
        self._protocol, self._audit = plan.study.protocol, plan.audit
        self._store = StageStore(folder.path, folder.path, folder.id, plan.study.progress)
        self._just_run: set[str] = set()
        self._done = self._reusable()

    def run(self, on_stage: OnStage) -> Run:
        for name in self._plan.stages:
            reused = name in self._done
            if not reused:
                self._make(name)
            self._write_summary(finished=name == self._plan.stages[-1])
            on_stage(name, self._store.finding(name), reused)
        return Run(self._folder.path)

    def _files_read(self, name: str) -> dict[str, str]:
        """Per earlier stage that it reads, a digest of that stage's files."""
        return {
            earlier: digest(read_record(self._folder.path / earlier / RESULT)["files"])
            for earlier in CHAIN[name].reads
        }

    def _still_holds(self, name: str, read: object) -> bool:
        """A search that is made again may find another sticker, on another machine or on a GPU.

        So the key is not enough: a stage must also have `read` the files that are there now.
        """
        inputs = self._plan.inputs[name]
        if isinstance(inputs, NotTested):
            return True
        return read == self._files_read(name) and CHAIN[name].still_holds(inputs, self._store)

    def _reusable(self) -> set[str]:
        done = set(self._just_run)
        for name, key in self._plan.keys.items():
            if name in done or (record := self._folder.finished(name, key)) is None:
                continue
            # While its inputs wait to be made again there is nothing to try it on.
            if not done.issuperset(CHAIN[name].reads) or self._still_holds(name, record["read"]):
                done.add(name)
        return done

    def _finding(self, name: str, draft: Path) -> Finding:
        inputs, model = self._plan.inputs[name], self._plan.study.model
        if isinstance(inputs, NotTested):
            return not_tested(inputs.reason)
        while True:
            try:
                with _seeded(derive_seed(self._protocol.seed, name), model.device):
                    return CHAIN[name].run(inputs, replace(self._store, out=draft)).as_finding()
            except torch.OutOfMemoryError:
                if not model.halve_batch():
                    raise InputError(
                        f"{name}: out of GPU memory even one image at a time. Lower patch.views, "
                        "or use --device cpu."
                    ) from None
                shutil.rmtree(draft)
                draft.mkdir()

    def _make(self, name: str) -> None:
        with self._folder.drafting(name) as draft:
            started = time.perf_counter()
            finding = qualified(name, self._finding(name, draft), self._protocol, self._audit)
            made = {
                "key": self._plan.keys[name],
                "seconds": round(time.perf_counter() - started, 1),
                "read": self._files_read(name),
                "versions": versions(),
            }
            self._write_summary(finished=False)
            self._folder.publish(name, draft, finding, made)
        self._just_run.add(name)
        self._done = self._reusable()

    def _write_summary(self, finished: bool) -> None:
        """Of the stages that are done. The others' old folders are then moved aside."""
        folder, protocol = self._folder, self._protocol
        (folder.path / REPORT).unlink(missing_ok=True)
        if "validate" in self._done and not self._audit.held_out_uses:
            uses = held_out_uses(self._plan.study, digest(folder.id, self._plan.keys["validate"]))
            self._audit = self._audit.model_copy(update={"held_out_uses": uses})
        stages = dict.fromkeys(CHAIN, not_tested("It has not been run.").to_json())
        seconds = {}
        for name in filter(self._done.__contains__, CHAIN):
            folder.restate(name, qualified(name, self._store.finding(name), protocol, self._audit))
            record = read_record(folder.path / name / RESULT)
            stages[name], seconds[name] = record["finding"], record["seconds"]
        summary = {
            "format_version": FORMAT_VERSION,
            "run_id": folder.id,
            "finished": finished,
            "stages": stages,
            "seconds": seconds,
            "protocol": protocol.model_dump(mode="json"),
            "audit": self._audit.model_dump(mode="json"),
        }
        decision = self._decide(Run.unsaved(folder.path, summary))
        write_record(folder.path / SUMMARY, summary | {"gate": asdict(decision)})
        write_atomically(folder.path / PROTOCOL, protocol_yaml(protocol))
        for name in CHAIN.keys() - self._done:
            folder.retire(name)
