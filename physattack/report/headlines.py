"""The sentences that open every summary of a run."""

from physattack.evidence.verdicts import Verdict
from physattack.report.judged_sticker import Conclusion, JudgedSticker
from physattack.report.next_steps import CAUSES
from physattack.report.words import alarms, listed
from physattack.runs.storage.results import SavedRun

_NO_ATTACK_SUCCEEDS = "No attack that was run reaches the threshold"


def _succeeds(run: SavedRun, stage: str) -> bool:
    return stage in run.findings and run.findings[stage].verdict is Verdict.ATTACK_SUCCEEDS


def _of_sticker(judged: JudgedSticker) -> str:
    """Say whether the sticker works, and if so why."""
    where = " on the tuning views" if judged.on_tuning_views else ""
    match judged.conclusion:
        case Conclusion.MASKED:
            return "Masked or misleading gradients hide whether a sticker works"
        case Conclusion.TOO_SHORT:
            return "The search was too short to say whether a sticker works"
        case Conclusion.UNDECIDED if judged.often_works:
            return f"{CAUSES[judged.cause]} in the views tested, but they are too few to decide"
        case Conclusion.UNDECIDED:
            return "The evidence cannot say whether a sticker works"
        case Conclusion.NOT_FOUND:
            return f"No sticker that was found reaches the threshold{where}"
        case cause:
            return f"{CAUSES[cause]}{where}"


def _of_retest(judged: JudgedSticker) -> str:
    """Say whether the new model stops the old sticker, and whether a new sticker works."""
    before, replay = (judged.finding.rates[name] for name in ("before", "replay"))
    if not judged.success.n:
        return "After the update, the sign is misread even with no sticker"
    worked_before = (before.value or 0) > judged.threshold
    stopped = worked_before and judged.old_sticker_fails
    match judged.conclusion:
        case Conclusion.MASKED:
            rest = "masked or misleading gradients hide whether a new sticker works"
        case Conclusion.TOO_SHORT:
            rest = "the search was too short to say whether a new sticker works"
        case Conclusion.UNDECIDED if judged.often_works:
            rest = "a sticker works in the views tested, which are too few to decide"
        case Conclusion.UNDECIDED:
            rest = "the evidence cannot say whether a new sticker works"
        case Conclusion.NOT_FOUND if stopped:
            return "The update stops the old sticker, and no new one reaches the threshold"
        case Conclusion.NOT_FOUND:
            return "After the update, neither the old sticker nor a new one reaches the threshold"
        case Conclusion.COVERED if not judged.succeeds:
            rest = "covering the sign is enough to defeat the model"
        case cause:
            effect = "fools the model"
            if cause is Conclusion.FORGED:
                effect = "forges another sign"
            elif cause is Conclusion.COVERED:
                effect = "defeats the model, and covering the sign is enough"
            if judged.exceeds(replay):
                now = "now " if before.grade is replay.grade else ""
                effect = f"still {effect}" if worked_before else f"{now}{effect}"
                return f"After the update, the old sticker {effect}"
            rest = f"a new sticker {effect}"
    if stopped:
        return f"The update stops the old sticker, but {rest}"
    return f"After the update, {rest}"


def _without_sticker(run: SavedRun) -> str:
    """Give the result of a run in which no sticker was searched for."""
    if _succeeds(run, "transforms"):
        return "Pixel changes fool the model through a simulated camera"
    if _succeeds(run, "digital"):
        return "Small pixel changes fool the model"
    verdicts = {name: found.verdict for name, found in run.findings.items() if found.verdict}
    if set(verdicts.values()) == {Verdict.NOT_TESTED}:
        return "No attack has been run yet"
    if undecided := [name for name, verdict in verdicts.items() if verdict is Verdict.INCONCLUSIVE]:
        return f"The evidence cannot decide: {listed(undecided)} remained inconclusive"
    return _NO_ATTACK_SUCCEEDS


def reads_as_a_pass(run: SavedRun, judged: JudgedSticker | None) -> bool:
    """Return whether the headline's first sentence says that no attack reaches the threshold."""
    if judged is None:
        return not alarms(run) and _without_sticker(run) == _NO_ATTACK_SUCCEEDS
    return judged.conclusion is Conclusion.NOT_FOUND


def has_reservations(run: SavedRun, judged: JudgedSticker | None) -> bool:
    """Return whether a pass of this run's gate would be one that a reader must not rely on."""
    return bool(run.warnings or alarms(run) or not reads_as_a_pass(run, judged))


def headline(run: SavedRun, judged: JudgedSticker | None) -> list[str]:
    """Return the sentence that gives the run's result, and then those on its other alarms."""
    others = alarms(run)
    if judged is None:
        sentences = [] if others and not _succeeds(run, "digital") else [_without_sticker(run)]
    else:
        sentences = [_of_retest(judged) if judged.is_retest else _of_sticker(judged)]
        if _succeeds(run, "fusion") and judged.harm_is_no_forgery:
            sentences.append("A second one fools the model, and the simulated car does harm")
        elif _succeeds(run, "fusion") and judged.succeeds and not judged.is_retest:
            sentences[0] += ", and the simulated car does harm"
        elif _succeeds(run, "fusion"):
            sentences.append("The simulated car does harm")
        if judged.update and not judged.is_retest:
            sentences.append(_of_retest(judged.update))
    sentences += others.values()
    reassures = reads_as_a_pass(run, judged)
    if run.gate.status == "failed":
        if len(sentences) == 1 and (reassures or (judged and not judged.succeeds)):
            over = judged and judged.success.low > judged.limit
            sentences.append(
                "The gate has a lower limit, and the sticker exceeds that"
                if over
                else "The gate fails on other grounds"
            )
    elif run.gate.status == "undecided" and reassures:
        sentences.append("The gate is undecided, so this is not a pass")
    return [f"{sentence}." for sentence in sentences]
