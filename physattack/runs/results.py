"""A finished run, read back from its folder. No model is needed."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from physattack.data.images import Pixels
from physattack.errors import InputError, did_you_mean
from physattack.evidence.findings import Finding
from physattack.protocol.schema import Protocol
from physattack.runs.folder import read_record
from physattack.stickers.sticker import Sticker

SUMMARY, PROTOCOL, REPORT = "summary.json", "protocol.yaml", "report.html"
MARKDOWN, JUNIT = "summary.md", "junit.xml"
Status = Literal["passed", "failed", "undecided"]
_FRAME_COLUMNS = [
    "source", "grade", "variant", "group", "drive", "file", "device", "distance_m", "inferred",
    "predicted", "read_as", "confidence", "attacked",
]  # fmt: skip


@dataclass(frozen=True)
class Decision:
    """The gate's. `reason` joins all the `reasons` for its status.

    `doubts` would have kept a failed gate from passing anyway. `changes` holds the rises since an
    approved run, and `classes` the classes that lost most since each earlier run.
    """

    stage: str
    status: Status
    reason: str
    changes: list[dict[str, Any]] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    classes: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Run:
    path: Path

    @classmethod
    def unsaved(cls, path: Path, summary: dict[str, Any]) -> "Run":
        """A run whose summary is not in its folder yet."""
        run = cls(path)
        run.__dict__["summary"] = summary
        return run

    @cached_property
    def summary(self) -> dict[str, Any]:
        return read_record(self.path / SUMMARY)

    @cached_property
    def findings(self) -> dict[str, Finding]:
        return {name: Finding.from_json(saved) for name, saved in self.summary["stages"].items()}

    @cached_property
    def protocol(self) -> Protocol:
        return Protocol.model_validate(self.summary["protocol"])

    @property
    def sign_off(self) -> bool:
        return bool(self.summary["audit"]["sign_off"])

    @property
    def predates_checks(self) -> bool:
        """Release 0.1 judged neither effort, skipped inputs nor single classes."""
        return "finished" not in self.summary

    @property
    def finished(self) -> bool:
        """Whether it did all that was asked. Release 0.1 marked that only by its reports."""
        if not self.predates_checks:
            return bool(self.summary["finished"])
        every_stage = self.summary["seconds"].keys() == self.summary["stages"].keys()
        return every_stage or any((self.path / name).exists() for name in (REPORT, MARKDOWN, JUNIT))

    @property
    def gate(self) -> Decision:
        return Decision(**self.summary["gate"])

    @property
    def report(self) -> Path:
        return self.path / REPORT

    def rates(self) -> pd.DataFrame:
        """Every rate of every stage, one row each."""
        return pd.DataFrame([
            {"stage": stage, "rate": name} | rate
            for stage, saved in self.summary["stages"].items()
            for name, rate in saved["rates"].items()
        ])  # fmt: skip

    def table(self, stage: str, name: str) -> pd.DataFrame:
        """One of a stage's Parquet tables, such as ("validate", "composited")."""
        tables = {path.stem: path for path in (self.path / stage).glob("*.parquet")}
        if name not in tables:
            hint = did_you_mean(name, tables) if tables else "It has no tables."
            raise InputError(f"{self.path / stage} has no table '{name}'. {hint}")
        return pd.read_parquet(tables[name])

    def captured_views(self) -> Pixels:
        """What the model was shown for each row of `table("validate", "captured")`."""
        self.table("validate", "captured")
        with np.load(self.path / "validate" / "captured.npz") as saved:
            views: Pixels = saved["views"]
        return views

    def frames(self) -> pd.DataFrame:
        """Every held-out prediction, of every source, in plain columns: for your own simulator."""
        if self.findings["validate"].deciding is None:
            raise InputError(f"{self.path}: its validate stage has not been run.")
        tables = [
            self.table("validate", source["name"]).assign(
                source=source["name"], grade=source["grade"]
            )
            for source in self.findings["validate"].facts["sources"]
        ]
        return pd.concat(
            [table.reindex(columns=_FRAME_COLUMNS) for table in tables], ignore_index=True
        )

    def sticker(self, name: str = "sticker") -> Sticker:
        """The sticker, or its `plain` or `random` control."""
        return Sticker.load(self.path / "patch" / f"{name}.png")
