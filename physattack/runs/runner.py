"""Carrying out a plan: reuse what is unchanged, run the rest, and keep the summary true."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields, is_dataclass, replace
from pathlib import Path

import torch

from physattack.evidence.findings import Finding, not_tested
from physattack.files import derive_seed, digest, write_atomically
from physattack.models.arithmetic import flushed_denormals
from physattack.readers.devices import with_smaller_passes
from physattack.readers.reader import Reader
from physattack.runs.audit import versions
from physattack.runs.caveats import qualified
from physattack.runs.folder import FORMAT_VERSION, RunFolder, read_record, write_record
from physattack.runs.held_out_uses import held_out_uses
from physattack.runs.planning import RunPlan
from physattack.runs.protocol_files import protocol_yaml
from physattack.runs.record import Decision
from physattack.runs.results import PROTOCOL, REPORT, RULES, SUMMARY, SavedRun
from physattack.runs.reuse import files_read, reusable
from physattack.stages.registry import stages
from physattack.stages.result import NotTested
from physattack.stages.store import RESULT, StageStore

OnStage = Callable[[str, Finding, bool], None]
"""Called with each stage's name, its finding, and whether it was reused."""


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """A random model draws from torch's global generator, so give it one per stage."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def _readers_in(inputs: object) -> Iterator[Reader]:
    if isinstance(inputs, Reader):
        yield inputs
    elif is_dataclass(inputs):
        for part in fields(inputs):
            yield from _readers_in(getattr(inputs, part.name))


class Runner:
    """No result in the folder changes until the inputs have passed the first stage."""

    def __init__(
        self, plan: RunPlan, folder: RunFolder, decide: Callable[[SavedRun], Decision]
    ) -> None:
        self._plan, self._folder, self._decide = plan, folder, decide
        self._protocol, self._audit = plan.study.as_written, plan.audit
        self._store = StageStore(folder.path, folder.path, folder.id, plan.study.progress)
        self._just_run: set[str] = set()
        self._done = reusable(plan, folder)

    def run(self, on_stage: OnStage) -> SavedRun:
        for name in self._plan.stages:
            reused = name in self._done
            if not reused:
                self._make(name)
            self._write_summary(finished=name == self._plan.stages[-1])
            on_stage(name, self._store.finding(name), reused)
        return SavedRun(self._folder.path)

    def _finding(self, name: str, draft: Path) -> Finding:
        inputs, model = self._plan.inputs[name], self._plan.study.model
        if isinstance(inputs, NotTested):
            return not_tested(inputs.reason)

        def attempt() -> Finding:
            shutil.rmtree(draft)
            draft.mkdir()
            with _seeded(derive_seed(self._protocol.seed, name), model.device), flushed_denormals():
                result = stages()[name].run(inputs, replace(self._store, out=draft))
            return result if isinstance(result, Finding) else result.as_finding()

        return with_smaller_passes(attempt, name, *dict.fromkeys([model, *_readers_in(inputs)]))

    def _make(self, name: str) -> None:
        with self._folder.drafting(name) as draft:
            started = time.perf_counter()
            finding = qualified(
                stages()[name], self._finding(name, draft), self._protocol, self._audit
            )
            made = {
                "key": self._plan.keys[name],
                "seconds": round(time.perf_counter() - started, 1),
                "read": files_read(self._folder, name),
                "versions": versions(),
            }
            self._write_summary(finished=False)
            self._folder.publish(name, draft, finding, made)
        self._just_run.add(name)
        self._done = reusable(self._plan, self._folder, self._just_run)

    def _write_summary(self, finished: bool) -> None:
        """Of the stages that are done. The others' old folders are then moved aside."""
        folder, protocol = self._folder, self._protocol
        (folder.path / REPORT).unlink(missing_ok=True)
        chain, planned = stages(), {*self._plan.stages, *self._done}
        scoring = next((n for n in chain if chain[n].scores_held_out and n in planned), "")
        if scoring in self._done and not self._audit.held_out_uses:
            uses = held_out_uses(self._plan.study, digest(folder.id, self._plan.keys[scoring]))
            self._audit = self._audit.model_copy(update={"held_out_uses": uses})
        findings = dict.fromkeys(chain, not_tested("It has not been run.").to_json())
        seconds = {}
        for name in filter(self._done.__contains__, chain):
            folder.restate(
                name, qualified(chain[name], self._store.finding(name), protocol, self._audit)
            )
            record = read_record(folder.path / name / RESULT)
            findings[name], seconds[name] = record["finding"], record["seconds"]
        summary = {
            "format_version": FORMAT_VERSION,
            "run_id": folder.id,
            "finished": finished,
            "rules": RULES,
            "stages": findings,
            "seconds": seconds,
            "protocol": protocol.model_dump(mode="json"),
            "audit": self._audit.model_dump(mode="json"),
        }
        decision = self._decide(SavedRun.unsaved(folder.path, summary))
        write_record(folder.path / SUMMARY, summary | {"gate": asdict(decision)})
        write_atomically(folder.path / PROTOCOL, protocol_yaml(protocol))
        for name in chain.keys() - self._done:
            folder.retire(name)
