"""A run's summary: what happened, why, how real the evidence is, and what to fix first.

The HTML page, the notebook view, the Markdown, the JUnit file and the terminal all render it.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from physattack.evidence.findings import Legend
from physattack.evidence.pairing import slices
from physattack.evidence.print_sweep import least_favourable
from physattack.evidence.rates import Grade, Rate, rise, whole_percent
from physattack.evidence.verdicts import Verdict, percent
from physattack.evidence.views import Variant
from physattack.report import safeguards
from physattack.report.headlines import headline, reads_as_a_pass
from physattack.report.judged_sticker import NOTABLE, Conclusion, JudgedSticker
from physattack.report.low_rates import omissions
from physattack.report.next_steps import next_steps
from physattack.report.words import (
    CONTROLS,
    GRADES,
    LEAST_FAVOURABLE,
    UNFINISHED,
    gate_remarks,
    interval,
    listed,
    pixel_budget,
    plain_reason,
    section_of,
    smallest_area,
    spaced,
)
from physattack.runs.storage.results import SavedRun
from physattack.stages.definition import counted_noun
from physattack.stages.sticker.retest.settings import Retest
from physattack.stages.sticker.retest.stage import RetestFacts
from physattack.stages.sticker.search.areas import AreaCurve

_MOST_READINGS = 2


@dataclass(frozen=True)
class Exhibit:
    """A sticker to show: its `file` in the run's folder, its caption and its rate of success."""

    file: str
    name: str
    success: Rate


@dataclass(frozen=True)
class Summary:
    """A run's result in words.

    Attributes:
        headline: The sentences that open every output.
        lead: The result, its evidence and the first action, keyed by heading.
        details: The paragraphs that follow those.
        remarks: What a reader must know about the gate's result, besides its reasons.
    """

    run: SavedRun
    headline: list[str]
    exhibits: list[Exhibit]
    lead: dict[str, str]
    details: dict[str, str]
    remarks: list[str]

    @property
    def paragraphs(self) -> dict[str, str]:
        return self.lead | self.details

    @property
    def reasons(self) -> list[str]:
        """The reasons for the gate's result. Early releases recorded only one."""
        return [plain_reason(text) for text in self.run.gate.reasons or [self.run.gate.reason]]

    @property
    def gate_sentence(self) -> str:
        status = self.run.gate.status
        verb = "is undecided" if status == "undecided" else status
        return f"The gate {verb}, because {'; and '.join(self.reasons)}."


def _read_as(judged: JudgedSticker) -> str:
    """List the commonest results of a successful attack, each with its share of all views."""
    shares = list(judged.results.items())[:_MOST_READINGS]
    least = min(shares[0][1], NOTABLE / 2)
    return listed([f"{text} in {whole_percent(share)}" for text, share in shares if share >= least])


def _distances(views: pd.DataFrame, grade: Grade) -> Iterator[str]:
    """Say at which distances the sticker worked, and where it worked least and most."""
    if "distance_m" not in views or views.loc[views["hit"], "distance_m"].isna().all():
        return
    tested, worked = (
        f"{rows['distance_m'].min():.0f} to {rows['distance_m'].max():.0f} m"
        for rows in (views, views[views["hit"]])
    )
    where = f"across the {tested} tested"
    if worked != tested:
        where = f"at {worked}, out of the {tested} tested"
    bands = sorted(slices(views, ["distance"], grade), key=lambda band: band.rate.value or 0)
    if bands and rise(bands[0].rate, bands[-1].rate) >= NOTABLE:
        least, most = (
            f"{whole_percent(band.rate)} at {band.value}" for band in (bands[0], bands[-1])
        )
        where += f": from {least} to {most}"
    yield f"It worked {where}."


def _weighted(rate: Rate) -> str:
    """Return a remark that drives weigh equally, unless the rate is a plain share of its views."""
    return "" if rate.is_ratio else "each drive weighted equally; "


def _result(judged: JudgedSticker) -> Iterator[str]:
    success = judged.success
    frames = "tuning views" if judged.on_tuning_views else "held-out frames"
    if not success.n:
        yield f"None of the {frames} is read correctly even with no sticker, so none can count."
        return
    share, subject = whole_percent(success) if success.k else "none", "The sticker"
    stage = "patch" if judged.on_tuning_views else "validate"
    if len(AreaCurve.of(judged.run.findings[stage]).curve) > 1:
        yield smallest_area(judged.run, stage)
        subject = "The strongest"
    yield (
        f"{subject} succeeded in {share} of the {success.n} {frames} that are read correctly "
        f"without it ({_weighted(success)}{interval(success)}; "
        f"limit {percent(judged.limit)})."
    )
    worst = judged.finding.rates.get(least_favourable("success"))
    if worst and not judged.succeeds and rise(success, worst) >= NOTABLE / 2:
        yield f"{LEAST_FAVOURABLE.capitalize()}, it reached {whole_percent(worst)}."
    if ((clean := judged.finding.rates["clean"]).value or 0) < 1 - NOTABLE:
        yield f"With no sticker, only {whole_percent(clean)} are read correctly."
    yield from omissions(judged)


def _readings(judged: JudgedSticker) -> Iterator[str]:
    success, views = judged.success, judged.views
    if views is not None and success.k:
        yield f"The sign was {_read_as(judged)}."
        yield from _distances(views, success.grade)
    tuning = judged.run.findings["patch"]
    if tuning.verdict is Verdict.ATTACK_SUCCEEDS and not judged.often_works:
        yield f"On the tuning views it reached {whole_percent(tuning.rates['success'])}."


def _paper_alone(judged: JudgedSticker, plain: Rate) -> str:
    if judged.exceeds(plain):
        return "Plain paper alone is above the threshold."
    if judged.verdict_on(plain) is Verdict.BELOW_THRESHOLD:
        return "Plain paper alone is below the threshold."
    return f"The drives cannot tell whether plain paper is enough ({interval(plain)})."


def _controls(judged: JudgedSticker) -> Iterator[str]:
    """Say how often the controls, which are stickers that were not optimised, succeeded."""
    rates = {variant: rate for variant in CONTROLS if (rate := judged.control(variant))}
    if not rates:
        yield "No control was tested, so covering the sign may have been enough."
        return
    square = rates.pop(Variant.SQUARE, None)
    figures = listed([f"{CONTROLS[variant]} in {whole_percent(r)}" for variant, r in rates.items()])
    yield f"In the same shape and place, {figures.replace(' in ', ' succeeded in ', 1)}."
    if (plain := rates.get(Variant.PLAIN)) and plain.k:
        yield _paper_alone(judged, plain)
    if square:
        yield f"A plain square of the same area succeeded in {whole_percent(square)}."
    if judged.run.protocol.threat.goal == "targeted" and Variant.PLAIN in rates:
        errors = judged.finding.rates["control_plain_error"]
        if rise(rates[Variant.PLAIN], errors) >= NOTABLE:
            yield f"With plain paper, {whole_percent(errors)} of frames are not read correctly."


def _why_it_works(judged: JudgedSticker) -> Iterator[str]:
    if judged.harm_is_no_forgery:
        yield "This sticker forges another sign, but the one that does the harm fools the model."
    elif judged.cause is Conclusion.FORGED:
        yield "The sign is forged: it now looks like another sign, and the model is not at fault."
    elif judged.cause is Conclusion.COVERED:
        little = judged.nearly_matches(Variant.SQUARE) or not judged.often_works
        effect = "adds little" if little else "makes it worse"
        yield f"Covering the sign is enough, and the optimised pattern {effect}."
    elif judged.legend is Legend.REWRITTEN:
        like = spaced(judged.forged or "another sign")
        yield f"The model is fooled: the face is now more like {like}, but it reads something else."
    elif judged.legend is Legend.INTACT:
        yield "The model is fooled: the sign's digits, letters or symbol are not covered."
    else:
        yield "The model is fooled: the sticker hides part of the sign, and forges no other one."
    if judged.cause is Conclusion.FOOLED and judged.suffices(Variant.PLAIN):
        inks = "add little" if judged.nearly_matches(Variant.PLAIN) else "make it worse"
        yield f"The optimised shape is an attack by itself, and the inks {inks}."


def _why(judged: JudgedSticker) -> Iterator[str]:
    effort, conclusion = judged.finding.effort, judged.conclusion
    if judged.often_works or conclusion is Conclusion.COVERED:
        yield from _why_it_works(judged)
    if conclusion is Conclusion.MASKED:
        yield judged.gradient_faults[0].detail
        yield "A better sticker may exist, so the true rate may be higher."
    elif conclusion is Conclusion.TOO_SHORT:
        if effort and effort.short:
            yield f"The search had less than the default effort ({'; '.join(effort.short)})."
        else:
            yield judged.search_faults[0].detail
        yield "A longer search may find a stronger sticker, so the true rate may be higher."
    elif conclusion is Conclusion.NOT_FOUND:
        yield "That shows only that this search failed, and not that the model is robust."
    elif conclusion is Conclusion.UNDECIDED and not judged.often_works:
        if judged.verdict_on(judged.success) is Verdict.INCONCLUSIVE:
            yield "The interval spans the threshold."
        yield from (check.detail for check in judged.finding.failed_checks[:2])
        yield from (f"The check {name} was not made." for name in judged.finding.missing_checks[:2])
    if judged.success.k or conclusion is Conclusion.COVERED:
        yield from _controls(judged)


def _evidence(judged: JudgedSticker) -> Iterator[str]:
    """Say how realistic the views are, and how many independent drives they come from."""
    success = judged.success
    captured = not judged.on_tuning_views and judged.run.view_sets[0].name == "captured"
    unit = "session" if captured else "view" if success.groups == success.n else "drive"
    groups = counted_noun(success.groups, f"independent {unit}")
    if success.optimistic:
        groups = "views whose drives are unknown, which makes the interval too narrow"
    yield f"It is {success.grade}: {GRADES[success.grade]}, from {groups}."
    if (views := judged.views) is not None:
        if "frame" in views and (assembled := (views["frame"] == "assembled").mean()):
            yield f"{whole_percent(assembled)} of the frames were assembled round a real crop."
        if "inferred" in views and views["inferred"].any():
            yield "Distances are estimated from the sign's size."
    if "replay_captured" in judged.finding.rates:
        yield "Only the old sticker has captures of its own."
    elif success.grade is not Grade.PHYSICAL:
        yield "No print was photographed."
    if judged.on_tuning_views:
        yield "The tuning views chose the sticker, and no held-out drive has been scored."
    if judged.run.audit.sign_off:
        yield "This is a sign-off: a seed of its own, judged on the sealed split."


def _gate(run: SavedRun, judged: JudgedSticker | None) -> Iterator[str]:
    """Say why the gate does not pass, unless the sticker's result already explains that."""
    if not run.finished:
        yield UNFINISHED
    elif run.gate.status == "failed" and not (judged and judged.succeeds):
        yield f"It failed: {plain_reason(run.gate.reason)}."
    elif run.gate.status == "undecided" and reads_as_a_pass(run, judged):
        yield f"It is undecided: {plain_reason(run.gate.reason)}."


def _new_sticker(update: JudgedSticker) -> Exhibit:
    """Return the strongest new sticker of a retest, with the judged rate if it was judged."""
    name = next(v for v in RetestFacts.of(update.finding).ranked if v is not Variant.REPLAY)
    file = f"retest/{name}"
    rate = update.success if update.file == file else update.finding.rates["reoptimised"]
    return Exhibit(file, "New sticker", rate)


def _update(judged: JudgedSticker) -> Iterator[str]:
    before, replay = (judged.finding.rates[name] for name in ("before", "replay"))
    new, model = _new_sticker(judged).success, RetestFacts.of(judged.finding).model
    if not new.n:
        yield f"With no sticker, {model} reads none of the held-out frames correctly."
        return
    yield (
        f"The old sticker succeeded in {whole_percent(before)} on the old model, and succeeds in "
        f"{whole_percent(replay)} on {model}. A sticker optimised for the new model succeeds in "
        f"{whole_percent(new)} ({interval(new)})."
    )
    if before.grade is not replay.grade:
        yield f"Those rates cannot be compared: one is {before.grade}, and the rest {replay.grade}."
    if not Retest.of(judged.run.protocol).baseline:  # otherwise the result has said this
        yield from omissions(judged)


def _pixel_results(run: SavedRun) -> Iterator[str]:
    budget = pixel_budget(run)
    for name, found in run.findings.items():
        if found.deciding and found.verdict:
            rate = found.rates[found.deciding]
            subject = section_of(name).subject.format(name=name, budget=budget)
            yield (
                f"{subject} {whole_percent(rate)} of the {rate.n} images that are otherwise read "
                f"correctly ({_weighted(rate)}{interval(rate)}; grade {rate.grade})."
            )


def _exhibits(judged: JudgedSticker) -> list[Exhibit]:
    if judged.is_retest:
        old = Exhibit("retest/replay", "Old sticker", judged.finding.rates["replay"])
        return [old, _new_sticker(judged)]
    exhibits = [Exhibit(judged.file, "Sticker", judged.success)]
    variant = Variant.SQUARE if judged.suffices(Variant.SQUARE) else Variant.PLAIN
    if control := judged.control(variant):
        name = "Plain paper" if variant is Variant.PLAIN else "Plain square"
        exhibits.append(Exhibit(f"patch/{variant}", name, control))
    return exhibits


def _joined(sentences: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """Join the sentences under each heading into a paragraph, and drop the empty paragraphs."""
    return {heading: text for heading, parts in sentences.items() if (text := " ".join(parts))}


def summary_of(run: SavedRun) -> Summary:
    """Put a run's result into words, with its rates counted as its own release counted them."""
    with run.recounting():
        judged = JudgedSticker.leading(run)
        opening, remarks = headline(run, judged), gate_remarks(run)
        steps, gate = next_steps(run, judged), _gate(run, judged)
        if judged is None:
            lead = _joined({"Result": _pixel_results(run), "Gate": gate, "Next": steps})
            return Summary(run, opening, [], lead, {}, remarks)
        lead = _joined(
            {"Result": _result(judged), "Evidence": _evidence(judged), "Next": steps[:1]}
        )
        details = {
            "Then": steps[1:],
            "Update": _update(judged.update) if judged.update else (),
            "Gate": gate,
            "Readings": _readings(judged),
            "Why": _why(judged),
            "Harm": [safeguards.harm_summary(run)],
        }
        return Summary(run, opening, _exhibits(judged), lead, _joined(details), remarks)
