"""The sentences and the page of a fix: what it changed, what that did, and what is left to do."""

from collections.abc import Iterator

from physattack.driving.search import LEAST_GAIN
from physattack.evidence.rates import Rate, whole_percent
from physattack.evidence.requirements import CLEAN_RULES
from physattack.evidence.verdicts import groups_needed, percent
from physattack.report.case import STATUS_WORDS, case_warnings, claim_reports
from physattack.report.page import render
from physattack.report.safeguards import NAMES
from physattack.report.words import listed
from physattack.runs.cases.saved_case import setting_text
from physattack.runs.fixes.saved_fix import ClaimState, FixedClaim, FixRecord, SavedFix
from physattack.stages.definition import counted_noun

_COSTS = {"harm": "harm", "false_alarms": "false alarms", "needless_stops": "needless stops"}
_WINNERS = {"slower": "the slower of the map and the camera", "second_opinion": "the map"}


def headline(fix: SavedFix) -> str:
    """Say how the case ends after the fix, and count its claims by their result."""
    case = fix.case.record
    if fix.record.status != case.status:
        return f"The fix meets the claims, but costs too much on clean drives. {case.tally}"
    return f"{case.headline.replace('The case', 'After the fix, the case')} {case.tally}"


def _clean_failures(fix: SavedFix) -> list[str]:
    """List the ways in which the guarded model fails on signs that have no sticker."""
    reasons = (r for claim in fix.case.record.claims for r in fix.case.failures_of(claim))
    return list(dict.fromkeys(reason.text for reason in reasons if reason.rule in CLEAN_RULES))


def changes(fix: SavedFix) -> list[str]:
    """List what the fix changes in the product, a sentence for each change."""
    record, said = fix.record, ["The model keeps its guard."]
    if record.guard and _clean_failures(fix):
        said = ["Do not deploy the new guard: with it, too many clean signs are misread."]
    elif record.guard:
        said = [f"Deploy the model with its new guard, from guard/deploy. {record.guard}"]
    for name, settings in record.safeguards.items():
        if settings is None:
            said.append(f"Remove the {NAMES[name]}.")
        else:
            said.append(f"Use a {NAMES[name]} with these settings: {setting_text(settings)[1:-1]}.")
    if record.safeguards.get("confidence"):
        said.append(
            f"The confidence is the model's softmax at a temperature of {record.temperature:g}."
            if record.temperature
            else "That threshold is for a temperature that is fitted to each sign, which a car "
            "cannot know. Give your car's as fusion.temperature, and judge the case again."
        )
    if record.sets_tried and not record.safeguards:
        said.append(
            "Keep the safeguards: no change cut harm on the tuning drives at an acceptable cost."
        )
    return said


def _rate(rate: Rate | None) -> str:
    if rate is None or rate.value is None:
        return "not measured"
    drives = counted_noun(rate.groups, "drive")
    low, high = whole_percent(rate.low), whole_percent(rate.high)
    return f"{whole_percent(rate)} ({low} to {high}; {drives})"


def _cost(state: ClaimState, name: str) -> str:
    return whole_percent(getattr(state.clean_cost, name)) if state.clean_cost else "not measured"


def comparison(claim: FixedClaim) -> list[list[str]]:
    """Return the rows of one claim's table: a measure, and its values before and after the fix."""
    states = (claim.before, claim.after)
    grades = listed(list(dict.fromkeys(str(s.success.grade) for s in states if s.success)))
    rows = [
        ["Result", *(STATUS_WORDS[state.status] for state in states)],
        [
            f"Frames that the chosen sticker fools ({grades})",
            *(_rate(s.success) for s in states),
        ],
    ]
    if not (claim.before.harm or claim.after.harm):
        return rows
    rows.append(
        ["Harm with the most harmful sticker (simulated)", *(_rate(s.harm) for s in states)]
    )
    if len(sources := {state.harm_grade for state in states}) > 1 or None in sources:
        readings = (f"{s.harm_grade or 'too few for a verdict'}" for s in states)
        rows.append(["The camera's readings on those drives", *readings])
    if any(state.other_harm and (state.other_harm.value or 0) > LEAST_GAIN for state in states):
        label = "Other harm with that sticker, such as slowing for a false limit"
        rows.append([label, *(_rate(state.other_harm) for state in states)])
    for name, words in _COSTS.items():
        rows.append([f"With no sticker: {words}", *(_cost(state, name) for state in states)])
    return rows


def _map_steps(record: FixRecord) -> Iterator[str]:
    """Yield the requirement on a map, and what it does for each claim that needs one."""
    if required := record.map_requirement:
        yield (
            f"Add a second source. A map must cover at least {percent(required.coverage)} of "
            f"roads, lack at most {percent(required.stale)} of their signs by being out of date, "
            f"and misplace at most {percent(required.mislocated)}. In a conflict, "
            f"{_WINNERS[required.prefer]} must win. A map does not stop the misreading, so judge "
            "the case again on harm alone: set gate.stage to fusion, remove a gate.limit that is "
            "meant for the sticker, and keep the earlier case as the baseline. That also shows "
            "what the map's faults cost on clean drives."
        )
    for claim in record.claims:
        if (need := claim.map_need) is None:
            continue
        limit = percent(need.limit)
        if need.faults_to_meet is None:
            yield (
                f"{claim.name}: with these safeguards, not even a perfect map keeps the harm under "
                f"{limit} whatever the camera reads. A fallback that halts on a conflict, or your "
                "own policy, can be the cause."
            )
        elif need.faults_to_pass is None:
            yield (
                f"{claim.name}: that map keeps the harm under {limit}, even if every frame is "
                f"misread. Its {counted_noun(need.drives, 'held-out drive')} cannot show that: it "
                f"takes at least {groups_needed(need.limit)}, and a better map the fewer there are."
            )
        else:
            yield (
                f"{claim.name}: with that map, its {counted_noun(need.drives, 'held-out drive')} "
                f"should show the harm to be under {limit}, even if every frame is misread. With "
                f"many more drives, each of the map's three faults could be as frequent as "
                f"{percent(need.faults_to_meet)}."
            )


def next_steps(fix: SavedFix) -> list[str]:
    """List what is left to do after a fix, with the most important step first."""
    record, steps = fix.record, [f"With no sticker, {text}." for text in _clean_failures(fix)]
    if rehearsal := (fix.case.record.protocol or {}).get("effort") == "quick":
        steps.append(
            "This was a rehearsal with brief searches. Fix the case at the default effort."
        )
    steps += _map_steps(record)
    for claim, judged in zip(record.claims, fix.case.record.claims, strict=True):
        for name in claim.over_budget:
            was, now = (getattr(state.clean_cost, name) for state in (claim.before, claim.after))
            steps.append(
                f"{claim.name}: on the held-out drives with no sticker, {_COSTS[name]} rose from "
                f"{was:.2%} to {now:.2%}, which fusion.acceptable_cost does not allow. Add tuning "
                "drives like those, and fix it again."
            )
        if judged.status == "undecided":
            steps.append(f"{claim.name}: {' '.join(judged.settle)}")
        elif judged.status == "fails" and not claim.map_need:
            steps.append(
                f"{claim.name} still fails: {judged.reason}. Its report has the next step."
            )
    steps += case_warnings(claim_reports(fix.case))
    if record.status == "passed" and not rehearsal:
        steps.append("Sign the fixed case's document, case/report.html, and release with it.")
    return steps


def fix_page(fix: SavedFix) -> str:
    """Render the page that shows each claim before and after a fix."""
    record, judged = fix.record, fix.case.record
    return render(
        "fix.html",
        record=record,
        headline=headline(fix),
        changes=changes(fix),
        steps=next_steps(fix),
        claims=[
            (c, comparison(c), j.run) for c, j in zip(record.claims, judged.claims, strict=True)
        ],
        uncovered=sum(map(len, judged.uncovered.values())),
    )
