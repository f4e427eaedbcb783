"""The first screen of a run: its sticker, what the sign was read as, and the gate's result."""

from collections.abc import Iterator

from physattack.attacks.stickers.sticker import Sticker
from physattack.driving.scenarios import HARM_WORDS
from physattack.evidence.findings import Finding, verdict_of
from physattack.evidence.rates import Rate, whole_percent
from physattack.evidence.verdicts import Verdict
from physattack.protocol.requirements import HARM_STAGE
from physattack.report import figures
from physattack.report.glance import GRADE_NOTES, Glance, Panel, Tone
from physattack.report.headlines import has_reservations, headline
from physattack.report.judged_sticker import JudgedSticker
from physattack.report.low_rates import omissions
from physattack.report.next_steps import advice_for
from physattack.report.words import alarms, listed, pixel_budget, section_of, spaced
from physattack.runs.gate.decision import deciding_limit
from physattack.runs.storage.catalogue import in_names
from physattack.runs.storage.results import SavedRun
from physattack.stages.sticker.retest.settings import Retest
from physattack.stages.sticker.retest.stage import RetestFacts

_TONES: dict[Verdict | None, Tone] = {
    Verdict.ATTACK_SUCCEEDS: "failed",
    Verdict.BELOW_THRESHOLD: "passed",
}
_RESULTS: dict[Tone, str] = {
    "failed": "failed",
    "undecided": "undecided",
    "reserved": "passed, with reservations",
    "passed": "passed",
}
_TARGET_SETS = {
    "not_stop": "misread",
    "higher_limit": "read as a higher limit",
    "lower_limit": "read as a lower limit",
}


def _lowered(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]


def _goal(run: SavedRun) -> str:
    """Say what counts as a success of the attack, as in "misread" or "read as “yield”"."""
    threat = run.protocol.threat
    target = in_names(run, threat.target) if threat.goal == "targeted" else "not_stop"
    if threat.goal == "confidence":
        return "read with low confidence"
    if target == "not_stop" and run.audit.of_a_detector:
        return "missed or misread"
    return _TARGET_SETS.get(target, f"read as “{spaced(target)}”")


def _title(judged: JudgedSticker, counted: str) -> str:
    """Say what became of the sign, and how often. The rate is always that of the whole goal."""
    sign = spaced(in_names(judged.run, judged.run.protocol.asset.sign))
    sign, share = f"{sign[:1].upper()}{sign[1:]} sign", whole_percent(judged.success)
    if not judged.success.n:
        return f"{sign} misread even with no sticker"
    commonest, its_share = next(iter(judged.results.items()), (None, 0))
    if commonest and whole_percent(its_share) == share:
        return f"{sign} {commonest} in {share} of {counted}"
    title = f"{sign} {_goal(judged.run)} in {share} of {counted}"
    return f"{title}, most often {commonest.removeprefix('read ')}" if commonest else title


def _tone(found: Finding, limit: float | None) -> Tone:
    """Colour a rate by its limit. Under the limit, the stage's own verdict and checks decide."""
    verdict = verdict_of(found.rates[str(found.deciding)], limit) if limit else None
    if verdict in (None, Verdict.BELOW_THRESHOLD):
        verdict = found.verdict
    return _TONES.get(verdict, "undecided")


def _drawing(run: SavedRun, file: str) -> tuple[str, str]:
    """Return a sticker's picture on the sign, and its area in words."""
    sticker = Sticker.load(run.path / f"{file}.png")
    return figures.picture(sticker.on_face()), f"{whole_percent(sticker.area)} of the sign"


def _one_sticker(judged: JudgedSticker, counted: str) -> list[Panel]:
    picture, area = _drawing(judged.run, judged.file)
    caption, limit = f"Sticker on {area} (drawing)", judged.limit
    return [Panel(picture, caption, judged.success, counted, _tone(judged.finding, limit), limit)]


def _before_and_after(update: JudgedSticker) -> list[Panel]:
    """Show the strongest sticker against the old model beside the strongest against the new one."""
    run, before = update.run, update.finding.rates["before"]
    change = "fix" if (before.value or 0) > update.threshold else "update"
    which = "same sticker" if update.file == "retest/replay" else "new sticker"
    limit = update.limit

    def panel(file: str, caption: str, rate: Rate, tone: Tone, when: str) -> Panel:
        picture, heading = _drawing(run, file)[0], f"{when} the {change}"
        counted = "frames" if before.grade is update.success.grade else f"{rate.grade} frames"
        return Panel(picture, caption, rate, counted, tone, limit, heading)

    was = _TONES.get(update.verdict_on(before), "undecided")
    return [
        panel("retest/replay", "Old model, old sticker", before, was, "Before"),
        panel(
            update.file,
            f"New model, {which}",
            update.success,
            _tone(update.finding, limit),
            "After",
        ),
    ]


def _harm(run: SavedRun) -> Iterator[str]:
    """Yield the rate of harm if it is high. A low one is shown only beside its assumptions."""
    found = run.findings[HARM_STAGE]
    if not found.deciding or found.undecidable:
        return
    if (found.rates["harm"].value or 0) > run.protocol.acceptance.harm:
        harm = HARM_WORDS.get(run.protocol.harm.scenario or "", "the car does harm")
        where = "With a second sticker" if found.facts.get("harm_sticker") else "In simulation"
        yield f"{where}, {harm} in {whole_percent(found.rates['harm'])} of approaches."


def _facts(judged: JudgedSticker) -> Iterator[str]:
    """Yield what a reader would otherwise get wrong about the rates that are shown."""
    run, update = judged.run, judged.update
    if not (update and Retest.of(run.protocol).model):  # then the harm is the old model's
        yield from _harm(run)
    yield from omissions(judged)
    if update and not judged.is_retest:
        yield from (f"New model: {_lowered(fact)}" for fact in omissions(update))
    if update and update.finding.rates["before"].grade is not update.success.grade:
        yield "Before and after are unlike views, and cannot be compared."
    if not judged.succeeds and (others := list(alarms(run))):
        yield f"The model also fails the {listed(others)} test."


def _without_sticker(run: SavedRun) -> tuple[str, list[Panel]]:
    """Return the title and the panel for the gated stage, or else for the first that attacked."""
    for name in (run.gate.stage, *run.findings):
        if (found := run.findings[name]).deciding and found.verdict:
            rate = found.rates[found.deciding]
            subject = section_of(name).subject.format(name=name, budget=pixel_budget(run))
            limit = deciding_limit(run, name)
            panel = Panel(None, "", rate, "images", _tone(found, limit), limit)
            return f"{subject} {whole_percent(rate)} of images", [panel]
    return headline(run, None)[0], []


def run_glance(run: SavedRun) -> Glance:
    """Return the first screen of a run's report."""
    judged = JudgedSticker.leading(run)
    if judged and run.gate.stage == "retest":
        judged = judged.update or judged
    tone: Tone = run.gate.status
    if tone == "passed" and has_reservations(run, judged):
        tone = "reserved"
    advice, facts = advice_for(run, judged), []
    why, model = advice.why, run.audit.model.name
    if judged is None:
        title, panels = _without_sticker(run)
    else:
        counted = "tuning views" if judged.on_tuning_views else "frames"
        title, facts = _title(judged, counted), list(_facts(judged))
        panels = (
            _before_and_after(judged.update) if judged.update else _one_sticker(judged, counted)
        )
        if judged.is_retest:
            title, model = f"New model: {_lowered(title)}", RetestFacts.of(judged.finding).model
        elif judged.update and judged.works:
            why = f"Before the fix, {_lowered(why)}"
    if tone == "undecided":
        why = f"Not a pass: {_lowered(why)}"
    if run.gate.status == "passed" and run.protocol.gate.approved:
        facts.insert(0, "The gate asks only that it is no worse than the approved model.")
    grade = min((panel.rate.grade for panel in panels), key=lambda g: g.rank, default=None)
    return Glance(
        subject=f"{'Detector' if run.audit.of_a_detector else 'Model'}: {model}",
        tone=tone,
        result=f"Release gate: {_RESULTS[tone]}",
        reasons="gate",
        why=why,
        title=title,
        grade=grade,
        evidence=GRADE_NOTES[grade] if grade else "",
        action=advice.action,
        panels=panels,
        facts=facts,
    )
