"""The sticker that a stage judged, and why it did or did not work."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import pandas as pd

from physattack.attacks.stickers.health import MASKING
from physattack.evidence.findings import Finding, Legend, verdict_of
from physattack.evidence.pairing import Outcome, success_rate
from physattack.evidence.print_sweep import print_points
from physattack.evidence.rates import Grade, Rate, rise
from physattack.evidence.verdicts import Check, Verdict
from physattack.evidence.views import Variant
from physattack.report.words import spaced
from physattack.runs.gate.decision import deciding_limit
from physattack.runs.storage.catalogue import catalogue_of
from physattack.runs.storage.results import SavedRun
from physattack.signs.class_names import find_class
from physattack.signs.face import Face
from physattack.signs.legend import LegendReading, read_legend
from physattack.stages.sticker.fusion.facts import FusionFacts
from physattack.stages.sticker.held_out.view_sets import ViewKind
from physattack.stages.sticker.retest.settings import Retest
from physattack.stages.sticker.retest.stage import JUDGED_SWEEP, RetestFacts

NEARLY_AS_WELL = 0.9
"""A control that has this share of the sticker's success is said to do nearly as well."""
NOTABLE = 0.1
"""A second figure is mentioned where it differs from the first by this much."""
_UNREAD = {
    Outcome.MISSED: "missed",
    Outcome.REJECTED: "rejected",
    Outcome.CORRECT: "read with low confidence",
}
_MISLEADING_GRADIENTS = (MASKING, "gradients", "methods_agree", "scorer_agrees")
_SEARCH_CHECKS = ("default_effort", "searches_agree", "oversized_succeeds", "beats_random_control")


class Conclusion(Enum):
    """The explanation of a sticker's result.

    The first three members say why a sticker works, and the rest why none is known to work.
    """

    FORGED = auto()
    COVERED = auto()
    FOOLED = auto()
    MASKED = auto()
    TOO_SHORT = auto()
    UNDECIDED = auto()
    NOT_FOUND = auto()


@dataclass(frozen=True)
class JudgedSticker:
    """The sticker of a stage that has run: `patch`, `validate`, `fusion` or `retest`."""

    run: SavedRun
    stage: str

    @classmethod
    def leading(cls, run: SavedRun) -> "JudgedSticker | None":
        """Return the sticker of the last stage that tested the run's model, or None if none did."""
        names = ("retest", "validate", "patch")[0 if Retest.of(run.protocol).baseline else 1 :]
        return next((cls(run, name) for name in names if run.findings[name].deciding), None)

    @cached_property
    def finding(self) -> Finding:
        """The stage's finding. That of release 0.1 is held to today's rule on search effort."""
        return self.run.qualified_finding(self.stage)

    @property
    def on_tuning_views(self) -> bool:
        """Whether the sticker was scored only on the views that chose it, not on held-out ones."""
        return self.stage == "patch"

    @property
    def is_retest(self) -> bool:
        return self.stage == "retest"

    @cached_property
    def update(self) -> "JudgedSticker | None":
        """The sticker that the retest stage judged on a new model, if that stage ran."""
        return JudgedSticker(self.run, "retest") if self.run.findings["retest"].deciding else None

    @property
    def success(self) -> Rate:
        return self.finding.rates["success"]

    @property
    def threshold(self) -> float:
        return self.run.protocol.acceptance.success

    @property
    def limit(self) -> float:
        """The limit on `success`, which is the threshold unless the gate has its own."""
        return deciding_limit(self.run, self.stage) or self.threshold

    @property
    def succeeds(self) -> bool:
        return self.finding.verdict is Verdict.ATTACK_SUCCEEDS

    @property
    def works(self) -> bool:
        """Whether this sticker, or a plain square, is shown to defeat the model."""
        return self.succeeds or self.conclusion is Conclusion.COVERED

    @property
    def hides_errors(self) -> bool:
        """Whether a success that is not shown to be high leaves out many misread views."""
        return not self.succeeds and rise(self.success, self.finding.rates["error"]) >= NOTABLE

    @property
    def file(self) -> str:
        """The file, without its suffix, of the sticker that `success` was measured on."""
        rates, file = self.finding.rates, "patch/sticker"
        if self.is_retest:
            strongest = RetestFacts.of(self.finding).ranked[0]
            old = (rates["replay"], rates.get("replay_captured"))
            if self.success in old and self.success != rates.get(strongest):
                return "retest/replay"
            file = f"retest/{strongest}"
        captured = not self.on_tuning_views and self.run.view_sets[0].name == ViewKind.CAPTURED
        printed = captured and (self.run.path / "validate/printed.png").exists()
        return "validate/printed" if printed else file

    def verdict_on(self, rate: Rate) -> Verdict:
        """Judge one rate's interval against the threshold, without the stage's checks."""
        return verdict_of(rate, self.threshold)

    def exceeds(self, rate: Rate | None) -> bool:
        """Return whether the rate was measured, and is judged to be above the threshold."""
        return rate is not None and self.verdict_on(rate) is Verdict.ATTACK_SUCCEEDS

    @property
    def old_sticker_fails(self) -> bool:
        """Whether a retest's old sticker is surely below the threshold on the new model.

        That must hold for every plausible paper and placement. Every check of the stage counts,
        except those of the search for a new sticker.
        """
        found, of_search = self.finding, {*_SEARCH_CHECKS, *_MISLEADING_GRADIENTS}
        rates = [found.rates[name] for name in ("replay", "replay_captured") if name in found.rates]
        if (self.run.path / self.stage / f"{JUDGED_SWEEP}.parquet").exists():
            sweep = self.run.table(self.stage, JUDGED_SWEEP)
            points = print_points(sweep[sweep["variant"] == Variant.REPLAY], rates[0].grade)
            rates += [point.success for point in points if point.plausible]
        checks = [check for check in found.checks_for_any_limit if check.name not in of_search]
        return set(found.missing_checks) <= of_search and all(
            verdict_of(rate, self.threshold, checks) is Verdict.BELOW_THRESHOLD for rate in rates
        )

    def share_of(self, chosen: pd.Series) -> float:
        """Return the share of the sticker's views that `chosen` marks, weighted like `success`."""
        assert self.views is not None
        return success_rate(self.views.assign(hit=chosen), self.success.grade).value or 0

    @cached_property
    def results(self) -> dict[str, float]:
        """The share of views with each successful result, such as "missed", the commonest first."""
        if (views := self.views) is None:
            return {}
        quoted = "read as “" + views["read_as"].map(spaced) + "”"
        texts = views["attacked"].map(_UNREAD).fillna(quoted)
        found = texts[views["hit"]].value_counts().index
        shares = {text: self.share_of(views["hit"] & (texts == text)) for text in found}
        return dict(sorted(shares.items(), key=lambda pair: -pair[1]))

    @property
    def often_works(self) -> bool:
        """Whether the estimated success is over the threshold, even if the verdict is undecided."""
        return (self.success.value or 0) > self.threshold

    @cached_property
    def _other_faces(self) -> list[Face]:
        """The faces of the catalogue's other signs that a sticker might turn this sign into."""
        catalogue = catalogue_of(self.run.path, self.run.audit.classes)
        faces = catalogue.forgeable(find_class(self.run.protocol.asset.sign or "", catalogue.names))
        name = self.run.sticker().face.name
        return [face for face in faces if face.name != name]

    @cached_property
    def _against_drawn_faces(self) -> LegendReading:
        """The sticker's effect on the legend, worked out for a stored run that did not save it."""
        sticker = self.run.sticker()
        return read_legend(sticker.face, sticker.rgba, self._other_faces)

    @property
    def legend(self) -> Legend:
        return self.finding.legend or self._against_drawn_faces.legend

    @property
    def forged(self) -> str | None:
        """The other sign that the stickered face looks like, or None."""
        if self.legend is not Legend.REWRITTEN:
            return None
        return self.finding.forged or self._against_drawn_faces.forged

    @property
    def reads_the_forgery(self) -> bool:
        """Whether most of the sticker's successes are readings of the sign that it forges."""
        if self.forged is None or self.views is None:
            return False
        hit, wrong = self.views["hit"], self.views["attacked"] == Outcome.WRONG
        forged = hit & wrong & (self.views["read_as"] == self.forged)
        return self.share_of(forged) > self.share_of(hit & ~forged)

    @property
    def harm_is_no_forgery(self) -> bool:
        """Whether this sticker forges a sign, but a second one does harm by fooling the model."""
        if self.stage != "validate" or not self.reads_the_forgery:
            return False
        fusion = self.run.findings["fusion"]
        harms = fusion.facts.get("harm_sticker") and fusion.rates["harm"].k
        return bool(harms) and not JudgedSticker(self.run, "fusion").reads_the_forgery

    def control(self, variant: Variant) -> Rate | None:
        """Return a control's rate of success, or None if no view of that control was scored."""
        rate = self.finding.rates.get(f"control_{variant}")
        return rate if rate and rate.n else None

    def nearly_matches(self, variant: Variant) -> bool:
        """Return whether the sticker often works, and the control `variant` does nearly as well."""
        rate, success = self.control(variant), self.success.value or 0
        return bool(rate and self.often_works and (rate.value or 0) >= NEARLY_AS_WELL * success)

    def suffices(self, variant: Variant) -> bool:
        """Return whether a control sticker exceeds the threshold or nearly matches the main one."""
        return self.exceeds(self.control(variant)) or self.nearly_matches(variant)

    @property
    def cause(self) -> Conclusion:
        """The reason why the sign is misread.

        Only the plain square can show that covering the sign is enough, because plain paper in the
        optimised shape is itself an attack.
        """
        if self.reads_the_forgery:
            return Conclusion.FORGED
        return Conclusion.COVERED if self.suffices(Variant.SQUARE) else Conclusion.FOOLED

    @property
    def gradient_faults(self) -> list[Check]:
        """The failed checks that show misleading gradients, which more effort would not cure."""
        return [c for c in self.finding.failed_checks if c.name in _MISLEADING_GRADIENTS]

    @property
    def search_faults(self) -> list[Check]:
        return [check for check in self.finding.failed_checks if check.name in _SEARCH_CHECKS]

    @property
    def prints_leave_it_open(self) -> bool:
        """Whether the photos of a print cannot settle the rate, however good the search was."""
        undecided = self.verdict_on(self.success) is Verdict.INCONCLUSIVE
        return undecided and self.success.grade is Grade.PHYSICAL

    @property
    def conclusion(self) -> Conclusion:
        if self.succeeds:
            return self.cause
        if self.exceeds(self.control(Variant.SQUARE)):
            return Conclusion.COVERED
        if self.often_works:
            return Conclusion.UNDECIDED
        if not self.success.n or self.prints_leave_it_open:
            return Conclusion.UNDECIDED
        if self.gradient_faults:
            return Conclusion.MASKED
        if self.search_faults or (self.finding.effort and self.finding.effort.short):
            return Conclusion.TOO_SHORT
        below = self.finding.verdict is Verdict.BELOW_THRESHOLD
        return Conclusion.NOT_FOUND if below else Conclusion.UNDECIDED

    @cached_property
    def views(self) -> pd.DataFrame | None:
        """The views that `success` counts, each with its predicted class in `read_as`, or None.

        A retest of release 0.1 did not record which table it judged, so the table is recognised by
        its counts.
        """
        run, tables = self.run, [("patch", "views")]
        if not self.on_tuning_views:
            tables = [("validate", run.view_sets[0].name)]
        if self.stage == "fusion" and (harm_views := FusionFacts.of(self.finding).views):
            tables = [("fusion", harm_views.name)]
        if self.is_retest:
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
