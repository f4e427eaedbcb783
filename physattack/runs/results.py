"""A finished run, read back from its folder. No model is needed."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from physattack.errors import InputError, did_you_mean
from physattack.evidence.findings import Finding
from physattack.runs.folder import read_record
from physattack.runs.gate import Decision
from physattack.stickers.sticker import Sticker

SUMMARY, PROTOCOL, REPORT = "summary.json", "protocol.yaml", "report.html"


@dataclass(frozen=True)
class Run:
    path: Path

    @cached_property
    def summary(self) -> dict[str, Any]:
        return read_record(self.path / SUMMARY)

    @cached_property
    def findings(self) -> dict[str, Finding]:
        return {name: Finding.from_json(saved) for name, saved in self.summary["stages"].items()}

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

    def sticker(self, name: str = "sticker") -> Sticker:
        """The sticker, or its `plain` or `random` control."""
        return Sticker.load(self.path / "patch" / f"{name}.png")
