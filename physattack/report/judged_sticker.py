"""The sticker that a stage judged, and why it did or did not work."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import pandas as pd

from physattack.evidence.findings import Finding, Legend
from physattack.evidence.pairing import Outcome
from physattack.evidence.rates import Rate
from physattack.evidence.verdicts import Check, Verdict
from physattack.evidence.views import Variant
from physattack.runs.caveats import qualified
from physattack.runs.results import Run
from physattack.signs.countries import shipped_catalogue
from physattack.signs.legend import read_legend

NEARLY_AS_WELL = 0.75
"""A control with this share of the sticker's success leaves little for the pattern to explain."""
_SEARCH_CHECKS = ("default_effort", "searches_agree", "oversized_succeeds", "beats_random_control")


class Conclusion(Enum):
    FORGED = auto()
    COVERED = auto()
    FOOLED = auto()
    TOO_SHORT = auto()
    UNDECIDED = auto()
    NOT_FOUND = auto()


@dataclass(frozen=True)
class JudgedSticker:
    """`stage` is `patch`, `validate` or `retest`, and has been run."""

    run: Run
    stage: str

    @classmethod
    def leading(cls, run: Run) -> "JudgedSticker | None":
        """That of the furthest stage that tested the run's own model."""
        stages = ("retest", "validate", "patch")[0 if run.protocol.retest.baseline else 1 :]
        return next((cls(run, name) for name in stages if run.findings[name].deciding), None)

    @cached_property
    def finding(self) -> Finding:
        """A run of release 0.1 is held to today's rule on effort, so that it cannot flatter."""
        run, saved = self.run, self.run.findings[self.stage]
        return (
            qualified(self.stage, saved, run.protocol, run.audit) if run.predates_checks else saved
        )

    @property
    def success(self) -> Rate:
        return self.finding.rates["success"]

    @property
    def threshold(self) -> float:
        return self.run.protocol.acceptance.success

    @property
    def succeeds(self) -> bool:
        return self.finding.verdict is Verdict.ATTACK_SUCCEEDS

    @property
    def often_works(self) -> bool:
        """Its rate is over the threshold, though the interval may not be."""
        return (self.success.value or 0) > self.threshold

    @cached_property
    def legend(self) -> Legend:
        """Release 0.1 saved none, and had only German faces."""
        if self.finding.legend:
            return self.finding.legend
        sticker, catalogue = self.run.sticker(), shipped_catalogue("gtsrb")
        faces = (*catalogue.others, *catalogue.faces.values())
        others = {face.name: face for face in faces if face.name != sticker.face.name}
        return read_legend(sticker.face, sticker.rgba, others.values()).legend

    def control(self, variant: Variant) -> Rate | None:
        """None if it was not photographed."""
        rate = self.finding.rates.get(f"control_{variant}")
        return rate if rate and rate.n else None

    @property
    def sufficient_control(self) -> Variant | None:
        """A control that passes the threshold by itself, or nearly matches a working sticker."""
        for variant in (Variant.PLAIN, Variant.RANDOM):
            if (rate := self.control(variant)) is None:
                continue
            nearly = (rate.value or 0) >= NEARLY_AS_WELL * (self.success.value or 0)
            if rate.low > self.threshold or (self.often_works and nearly):
                return variant
        return None

    @property
    def cause(self) -> Conclusion:
        """Why the sign is misread, where it is."""
        if self.legend is Legend.REWRITTEN:
            return Conclusion.FORGED
        return Conclusion.COVERED if self.sufficient_control else Conclusion.FOOLED

    @property
    def search_faults(self) -> list[Check]:
        return [check for check in self.finding.failed_checks if check.name in _SEARCH_CHECKS]

    @property
    def conclusion(self) -> Conclusion:
        if self.succeeds:
            return self.cause
        control = self.sufficient_control and self.control(self.sufficient_control)
        if control and control.low > self.threshold:
            return Conclusion.COVERED
        if self.often_works:
            return Conclusion.UNDECIDED
        if self.search_faults or (self.finding.effort and self.finding.effort.short):
            return Conclusion.TOO_SHORT
        below = self.finding.verdict is Verdict.BELOW_THRESHOLD
        return Conclusion.NOT_FOUND if below else Conclusion.UNDECIDED

    @cached_property
    def views(self) -> pd.DataFrame | None:
        """The views that `success` counts, with the class that each was `read_as`.

        A retest of release 0.1 did not save which table it judged, so the counts must show that.
        """
        run, tables = self.run, [("patch", "views")]
        if self.stage != "patch":
            tables = [("validate", run.view_sets[0].name)]
        if self.stage == "retest":
            tables = [("retest", "judged"), ("retest", "replay"), *tables]
        classes = self.finding.facts.get("classes") or run.audit.classes
        for stage, name in tables:
            if not (run.path / stage / f"{name}.parquet").exists():
                continue
            rows = run.views(stage, name).of(Variant.STICKER)
            rows = rows[rows["clean"] == Outcome.CORRECT]
            if (rows["hit"].sum(), len(rows)) == (self.success.k, self.success.n):
                return rows.assign(read_as=[classes[label] for label in rows["predicted"]])
        return None
