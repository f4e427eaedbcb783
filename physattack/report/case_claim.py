"""What a case's documents say about one claim: its limit, figures, caveats and next steps."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from physattack.attacks.stickers.sticker import Sticker
from physattack.driving.scenarios import HARM_WORDS
from physattack.evidence.findings import Legend
from physattack.evidence.judge import Reason
from physattack.evidence.rates import Grade, Rate, whole_percent
from physattack.evidence.requirements import CLEAN_RULES
from physattack.evidence.verdicts import percent
from physattack.evidence.views import smaller
from physattack.protocol.case_file import Claim
from physattack.protocol.requirements import HARM_STAGE
from physattack.report.headlines import has_reservations
from physattack.report.judged_sticker import JudgedSticker
from physattack.report.low_rates import omissions
from physattack.report.next_steps import BY_RULE, Advice, advice_for
from physattack.report.untested import untested
from physattack.report.words import gate_remarks, interval, listed, plain_reason, rate_name, spaced
from physattack.runs.cases.saved_case import ClaimRecord
from physattack.runs.gate.decision import run_requirements
from physattack.runs.storage.results import SavedRun
from physattack.stages.definition import counted_noun
from physattack.stages.registry import stages
from physattack.stages.sticker.held_out.facts import CapturedFacts, ValidateFacts

_STAGES = ("asset", "validate", "retest", HARM_STAGE)
FIX_THE_CASE = "Run physattack fix."


def title_of(claim: ClaimRecord) -> str:
    """Return a claim's name in words, with its area labelled."""
    area = f"{100 * claim.max_area:g}%"
    return spaced(claim.name.replace(f", {area}", f", up to {area} of the face"))


@dataclass(frozen=True)
class Figure:
    """A rate, with what it measures and the sticker that it was measured on, if any."""

    label: str
    rate: Rate
    sticker: Sticker | None


@dataclass(frozen=True)
class ClaimReport:
    """A judged claim, with the claim as its file states it. `run` is None if it could not run."""

    number: int
    claim: ClaimRecord
    stated: Claim
    run: SavedRun | None
    judged_on: date

    @property
    def title(self) -> str:
        """The claim's name in words."""
        return title_of(self.claim)

    @cached_property
    def judged(self) -> JudgedSticker:
        """The sticker that decides the claim's rate of success."""
        judged = JudgedSticker.leading(self.run) if self.run else None
        assert judged
        return judged

    @cached_property
    def limits(self) -> dict[str, float]:
        """The limit on each rate that the claim was judged on, by the rate's name."""
        if self.run is None:
            return {}
        return {
            required.rate or deciding: required.limit
            for required in run_requirements(self.run, of_a_claim=True).rates
            if (deciding := self.run.findings[required.stage].deciding)
        }

    @property
    def limit(self) -> str:
        """A sentence on what the claim needs in order to hold."""
        assert self.run
        rates = [f"below {percent(limit)} for {name}" for name, limit in self.limits.items()]
        grade = run_requirements(self.run).rates[0].min_grade
        return f"The whole 95% interval must lie {listed(rates)}, on {grade} evidence or better."

    @cached_property
    def prints(self) -> CapturedFacts | None:
        """What the captures of the claim's sticker showed, or None if there are none."""
        sources = self.run.view_sets if self.run else []
        return next((source for source in sources if isinstance(source, CapturedFacts)), None)

    def _sticker(self, file: str) -> Sticker:
        """Load a sticker that a stage saves only if it is not the one that the search found."""
        assert self.run
        path = self.run.path / file
        return Sticker.load(path) if path.is_file() else self.run.sticker()

    def _smallest(self) -> Iterator[tuple[str, Figure]]:
        """Yield the figure of the smallest sticker that defeats the model, if it is another one."""
        assert self.run
        curve = ValidateFacts.of(self.run.findings["validate"]).curve
        rates = {point.area: point.success for point in curve}
        for number in range(1, len(self.run.protocol.setting("patch.curve")) + 1):
            sticker = self._sticker(f"patch/{smaller(number)}.png")
            if sticker.area == self.claim.smallest_area and sticker.id != self.run.sticker().id:
                label = "Attack success of the smallest sticker that defeats the model"
                yield "smallest", Figure(label, rates[sticker.area], sticker)

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """Every rate that the claim shows, by name, each with its own sticker."""
        if (run := self.run) is None:
            return {}
        rates, validated = self.claim.rates, run.findings["validate"].rates
        found, printed = run.sticker(), self._sticker("validate/printed.png")
        old = self._sticker("retest/replay.png")
        judged = printed if self.prints is run.view_sets[0] else found
        if rates["success"] != validated["success"]:  # in a retest, the old sticker decided
            judged = old
        harmful = self._sticker("fusion/sticker.png")
        if run.findings[HARM_STAGE].facts.get("perception_source") == "captured":
            harmful = printed
        measured = self.judged.finding.rates
        unrecorded = measured.keys() - rates
        rates = rates | {n: measured[n] for n in ("error", *self.limits) if n in unrecorded}
        stickers = {"clean": None, "replay": old, "harm": harmful}
        figures = {n: Figure(rate_name(n), r, stickers.get(n, judged)) for n, r in rates.items()}
        if self.prints:
            observed, predicted = self.prints.observed, self.prints.predicted
            figures["print"] = Figure("Success in the captures of the print", observed, printed)
            figures["predicted"] = Figure("… as predicted on the same views", predicted, printed)
        for kind in ("composited", "simulated") if self.prints is run.view_sets[0] else ():
            if rate := validated.get(f"{kind}_success"):
                figures[kind] = Figure(f"Attack success on the {kind} drives", rate, found)
        if replayed := run.findings["retest"].rates.get("replay_captured"):
            figures["old_print"] = Figure(rate_name("replay_captured"), replayed, old)
        return figures | dict(self._smallest())

    @property
    def stickers(self) -> list[Sticker]:
        """Each sticker that a figure names, once."""
        named = (figure.sticker for figure in self.figures.values() if figure.sticker)
        return list({sticker.id: sticker for sticker in named}.values())

    @property
    def leading(self) -> str:
        """The name of the figure to show first, which is the worst one against its limit."""

        def excess(name: str) -> tuple[bool, float]:
            rate, limit = self.figures[name].rate, self.limits[name]
            over = (rate.value or 0) > limit
            return over, (rate.low if over else rate.high) - limit

        return max((n for n in self.limits if n in self.figures), key=excess, default="success")

    @property
    def main_figures(self) -> list[str]:
        """The names of success, harm and each rate with a limit, and error if success hides it."""
        names = ["success", "harm", *self.limits]
        if self.run and self.judged.hides_errors:
            names.append("error")
        return [name for name in dict.fromkeys(names) if name in self.figures]

    @cached_property
    def reservation(self) -> Advice | None:
        """Why a reader must not rely on a claim that holds. It is None for any other claim."""
        if self.run is None or self.claim.status != "holds" or self.must_be_run_again:
            return None
        with self.run.recounting():
            reserved = has_reservations(self.run, self.judged)
            return advice_for(self.run, self.judged) if reserved else None

    @cached_property
    def omissions(self) -> list[str]:
        """What a low rate of success leaves out."""
        if self.run is None:
            return []
        with self.run.recounting():
            return list(omissions(self.judged))

    def sentence(self, name: str) -> str:
        """Say what one sticker does, for the figure `success`, `smallest` or `harm`."""
        if self.run is None:
            return "It could not be run."
        rate, sticker = self.figures[name].rate, self.figures[name].sticker
        assert sticker
        if name == "harm":
            harm = HARM_WORDS.get(self.claim.hazard or "", "harm follows")
            share = whole_percent(rate)
            return f"With sticker {sticker.id}, {harm} in {share} of simulated approaches."
        if not rate.n:
            return "The sign is misread even with no sticker."
        forges = name == "success" and self.claim.legend is Legend.REWRITTEN
        return (
            f"Sticker {sticker.id}, {'a forgery ' if forges else ''}on {sticker.area:.1%} of the "
            f"face, succeeds in {whole_percent(rate)} of {rate.grade} views."
        )

    def is_over(self, name: str) -> bool:
        """Return whether the whole interval of a rate is above the claim's limit on it."""
        figure = self.figures.get(name)
        return bool(figure and name in self.limits and figure.rate.low > self.limits[name])

    @cached_property
    def _failures(self) -> list[Reason]:
        return self.claim.failures(self.run, self.judged_on)

    @property
    def other_reason(self) -> str:
        """A reason for the claim's failure that no rate of a sticker shows. It may be empty."""
        rules = [reason.rule for reason in self._failures if reason.rule in BY_RULE]
        if any(self.is_over(name) for name in self.limits):
            rules = [rule for rule in rules if rule in CLEAN_RULES]
        return BY_RULE[rules[0]].why if rules else ""

    @property
    def result(self) -> str:
        """A sentence for each sticker's success, and one for the harm."""
        said = [self.sentence(n) for n in ("success", "smallest", "harm") if n in self.figures]
        said[1:1] = self.omissions
        if self.run and "harm" not in self.figures:
            said.append("Harm was not tested.")
        return " ".join(said) or self.sentence("success")

    @property
    def print_result(self) -> str:
        """A sentence on what the captures of the claim's sticker show, and how real they are."""
        if not (figure := self.figures.get("print") or self.figures.get("old_print")):
            return "No print of this claim's sticker was photographed."
        rate, name = figure.rate, f"sticker {figure.sticker and figure.sticker.id}"
        shown = (
            f"succeeds in {whole_percent(rate)} of views, over "
            f"{counted_noun(rate.groups, 'session')} ({interval(rate)})."
        )
        if rate.grade is Grade.PHYSICAL:
            return f"In photos of a real print, {name} {shown}"
        return f"In captures that count as {rate.grade}, and not as a real print, {name} {shown}"

    @property
    def residual_risk(self) -> str:
        """A sentence on how high the claim's rates may be, by the upper ends of the intervals."""
        claim = self.claim
        bounds = [
            f"{name} with sticker {f.sticker.id} may be as high as {whole_percent(f.rate.high)}"
            for name, f in self.figures.items()
            if name in ("success", "harm") and f.sticker
        ]
        if not bounds:
            return "It is unknown."
        said = f"By the intervals, {listed(bounds)}. A better or a larger sticker may do more."
        if claim.ceiling and not claim.keep_legend:
            said += f" {claim.ceiling.warning(claim.sign, claim.max_area) or ''}"
        return said.strip()

    @property
    def must_be_run_again(self) -> bool:
        """Whether the claim passes by an earlier release's rules, or on stages revised since."""
        if self.run is None or self.claim.status not in ("holds", "accepted"):
            return False
        made = self.run.audit.stage_versions
        tested = (name for name in ("patch", *_STAGES) if self.run.findings[name].deciding)
        return not self.run.rules.current or any(made[n] < stages()[n].version for n in tested)

    @cached_property
    def caveats(self) -> list[str]:
        """The run's warnings, failed and missing checks, and what it narrowed or could not know."""
        assert self.run
        found = gate_remarks(self.run)
        for stage in _STAGES:
            finding = self.run.qualified_finding(stage)
            details = (check.detail for check in finding.failed_checks)
            found += [detail for detail in details if detail.rstrip(".") not in " ".join(found)]
            found += [f"The check {name} was not made." for name in finding.missing_checks]
            found += finding.caveats
        found += [note for source in self.run.view_sets for note in source.notes]
        return list(dict.fromkeys(found))

    @property
    def notes(self) -> dict[str, list[str]]:
        """The rest of the run's notes and what it did not test, under headings."""
        assert self.run
        notes, said = {}, set(self.caveats)
        for stage in _STAGES:
            if (finding := self.run.findings[stage]).deciding:
                notes[f"The {stage} stage"] = [note for note in finding.notes if note not in said]
                said.update(finding.notes)
        return notes | {"Not tested": untested(self.run)}

    @cached_property
    def next_steps(self) -> list[str]:
        """What to do about a claim that fails or is undecided. It is empty for any other claim."""
        if self.claim.status == "undecided":
            return [plain_reason(step) for step in self.claim.settle or [self.claim.reason]]
        if self.claim.status != "fails" or self.run is None:
            return []
        rules = [reason.rule for reason in self._failures]
        steps = [BY_RULE[rule].action if rule in BY_RULE else FIX_THE_CASE for rule in rules]
        return list(dict.fromkeys(steps)) or ["Run the case again, to judge it by today's rules."]
