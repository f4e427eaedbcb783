"""Why a run's gate has its result, in one short sentence, and what to do about it."""

from collections.abc import Iterator
from dataclasses import dataclass

from physattack.evidence.judge import Reason
from physattack.evidence.print_sweep import least_favourable
from physattack.evidence.rates import Grade
from physattack.evidence.verdicts import Verdict, groups_needed
from physattack.protocol.requirements import HARM_STAGE
from physattack.report.judged_sticker import Conclusion, JudgedSticker
from physattack.report.words import alarms, section_of
from physattack.runs.gate.decision import Regressions, gate_result, run_requirements
from physattack.runs.storage.results import SavedRun
from physattack.stages.sticker.retest.stage import RetestFacts


@dataclass(frozen=True)
class Advice:
    """A reason and the action that follows from it, both short enough for a first screen."""

    why: str
    action: str


FIX = "Run physattack fix on a safety case for this sign."
_NO_CASE_YET = "If you have no case yet, physattack init drafts one and physattack case judges it."
_PRINT = "Photograph a real print: physattack captures plan."
_TRY_OTHERS = "Try other signs and sticker sizes: physattack sweep."
_MISREADS_CLEAN = Advice(
    "The model misreads too many signs that have no sticker.",
    "Check the model card and the data, or retrain.",
)
_WEAK_SEARCH = Advice(
    "A longer search may find a stronger sticker.", "Run it again with --effort thorough."
)
BY_RULE = {
    "min_clean": _MISREADS_CLEAN,
    "min_clean_slice": _MISREADS_CLEAN,
    "max_class_drop": Advice(
        "The model reads a class worse than the earlier model did.",
        "Restore the classes that lost accuracy, or keep the earlier model.",
    ),
    "until": Advice(
        "Its acceptance has ended.",
        "Review the accepted risk, and renew its accepted.until if it still stands.",
    ),
    "sign_off": Advice(
        "This model has already failed this sign-off.", "Change the model before another sign-off."
    ),
    "finished": Advice("The run stopped half-way.", "Run it again to finish it."),
    "tested": Advice("A test that the gate needs was not run.", "Run it again with every stage."),
    "own_parameters": Advice(
        "The simulated car has default settings, not yours.",
        "Describe your car in the protocol's fusion block.",
    ),
    least_favourable("success"): Advice(
        "On other paper or in other light, the sticker may work.", _PRINT
    ),
}
"""The advice for each rule of the judge that is not about the sticker's own rate."""
CAUSES = {
    Conclusion.FOOLED: "A printable sticker fools the model",
    Conclusion.FORGED: "A printable sticker forges another sign",
    Conclusion.COVERED: "Covering the sign is enough: a plain square defeats the model",
}


def _obstacle(run: SavedRun) -> Reason | None:
    """Return the judge's first reason why the gate does not pass, or None if there is none."""
    reasons = gate_result(run, Regressions.recorded(run.gate)).reasons
    return next((r for r in reasons if r.status == run.gate.status != "passed"), None)


def _for_the_gate(run: SavedRun) -> Advice:
    """Explain a gate that does not pass, where the sticker's own rate is not the reason."""
    reason, failed = _obstacle(run), run.gate.status == "failed"
    rule = reason.rule if reason else None
    if rule in BY_RULE:
        return BY_RULE[rule]
    if rule == "grade":
        physical = run_requirements(run).rates[0].min_grade is Grade.PHYSICAL
        action = _PRINT if physical else "Run it again on photos of real signs (data.tracks)."
        return Advice("The evidence is not realistic enough for a pass.", action)
    if rule == "margin" and failed:
        return Advice("The attack does better than on the approved model.", FIX)
    if reason and rule == "limit" and reason.stage == HARM_STAGE:
        if failed:
            return Advice("The simulated car does harm too often.", FIX)
        return Advice(
            "The drives cannot show whether the car does harm.",
            "Add test drives, with more frames of each approach.",
        )
    if rule == "limit" and failed:
        return Advice("The attack succeeds more often than the gate allows.", FIX)
    if rule in ("limit", "margin"):
        return Advice(
            "Too few drives to decide on the gate's limit.", "Add test drives, and rerun."
        )
    why = "A requirement is not met." if failed else "A check that a pass needs is still open."
    return Advice(why, "Clear the gate's reasons, which are listed below.")


def _for_a_working_sticker(judged: JudgedSticker) -> Advice:
    why = f"{CAUSES[judged.cause]}."
    if judged.cause is Conclusion.COVERED:
        why = "Even plain paper fools the model."
    if judged.harm_is_no_forgery:
        why = "One sticker forges another sign, and a second fools the model."
    update = None if judged.is_retest else judged.update
    if update is None:
        return Advice(why, FIX)
    if update.often_works or update.conclusion is Conclusion.COVERED:
        return Advice(why, "Find a stronger fix: run physattack fix on a safety case.")
    name = RetestFacts.of(update.finding).model
    if not update.success.n:
        return Advice(why, f"Check the card of {name}, or retrain it.")
    if update.conclusion is Conclusion.NOT_FOUND:
        return Advice(why, f"Change to {name}, and confirm it: physattack retest.")
    return Advice(why, f"Settle whether {name} resists stickers: physattack retest.")


def _for_an_undecided_sticker(judged: JudgedSticker) -> Advice:
    success, found = judged.success, judged.finding
    if not success.n:
        return _MISREADS_CLEAN
    if judged.often_works:
        return Advice(
            "The sticker may fool it, but drives are few.",
            f"Add test drives (it has {success.groups}), and rerun.",
        )
    if judged.prints_leave_it_open:
        return Advice(
            "Too few usable photos to rule a sticker out.",
            "Photograph more sessions: physattack captures plan.",
        )
    if judged.verdict_on(success) is Verdict.INCONCLUSIVE:
        needed = groups_needed(judged.threshold)
        least = (
            f": a pass takes at least {needed} in all" if success.groups < needed else ", and rerun"
        )
        return Advice("Too few drives to rule a sticker out.", f"Add test drives{least}.")
    name = next(iter([*(check.name for check in found.failed_checks), *found.missing_checks]), "")
    state = "failed" if found.failed_checks else "was not made"
    return BY_RULE.get(name) or Advice(
        f"A check of the measurement {state}.", f"Clear the check '{name}', which is listed below."
    )


def _for_the_sticker(judged: JudgedSticker) -> Advice | None:
    """Advise on the sticker's own result, or return None if it is shown to be under its limit."""
    match judged.conclusion:
        case Conclusion.NOT_FOUND:
            return None
        case Conclusion.MASKED:
            return Advice(
                "The model's gradients mislead the search, so a sticker may exist.",
                "Run it again on a model file with true gradients.",
            )
        case Conclusion.TOO_SHORT if judged.finding.effort and judged.finding.effort.short:
            return Advice(
                "The search was too short to rule a sticker out.",
                "Run it again with the default effort, which searches longer.",
            )
        case Conclusion.TOO_SHORT:
            return _WEAK_SEARCH
        case Conclusion.UNDECIDED:
            return _for_an_undecided_sticker(judged)
        case _:
            return _for_a_working_sticker(judged)


def advice_for(run: SavedRun, judged: JudgedSticker | None) -> Advice:
    """Return the main reason for a run's result, and the one action that it calls for."""
    status = run.gate.status
    if not run.finished:
        return BY_RULE["finished"]
    if judged is None:
        action = "Run the sticker stages: pixel attacks say little about the road."
        return Advice("No sticker was tested.", action)
    if judged.on_tuning_views:
        return Advice(
            "The sticker was scored only on the views that chose it.",
            "Run the validate stage, to score it on new drives.",
        )
    advice = _for_the_sticker(judged)
    if status == "failed" and not judged.works:
        return _for_the_gate(run)
    if status == "passed" and run.warnings:
        return Advice("An earlier release judged this by weaker rules.", "Run it again.")
    if advice:
        return advice
    if status == "passed":
        return Advice("No sticker found reaches the limit. A stronger one may exist.", _TRY_OTHERS)
    return _for_the_gate(run)


def _further_steps(run: SavedRun, judged: JudgedSticker | None) -> Iterator[str]:
    if judged and judged.works:
        yield _NO_CASE_YET
        if judged.cause is Conclusion.FORGED and not judged.harm_is_no_forgery:
            yield "No training stops a forgery. To test the model itself, set patch.keep_legend."
    elif judged:
        yield from (check.response for check in judged.finding.failed_checks[:2] if check.response)
    for name in alarms(run):
        if advice := section_of(name).advice:
            yield advice(run.findings[name])


def next_steps(run: SavedRun, judged: JudgedSticker | None) -> list[str]:
    """List what to do next, with the most important step first."""
    return [advice_for(run, judged).action, *_further_steps(run, judged)]
