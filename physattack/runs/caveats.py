"""What qualifies a finding whatever the stage found: the effort spent, and what was left out.

The runner applies this to every stage, so that none can skip it. It reads only the protocol and
the audit record, so accepting a short search does not repeat that search.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from physattack.attacks.cascade import CascadeSettings, plan
from physattack.data.listing import is_picture
from physattack.evidence.distances import spans_the_range
from physattack.evidence.findings import Finding, SearchEffort
from physattack.evidence.verdicts import Check
from physattack.protocol.effort import at_its_effort, narrowings
from physattack.protocol.schema import Digital, Patch, Protocol, Transforms, Wear
from physattack.runs.record import Audit
from physattack.stickers.plans import DEFAULT_RESTARTS, DEFAULT_STEPS, search_plan

MOST_SKIPPED = 0.1
_EFFORT, _SKIPS, _TUNING = "default_effort", "few_inputs_skipped", "tuning_distances_covered"
_PIXEL_STAGES = ("digital", "transforms")
_SECTIONS = {
    "digital": ("digital",),
    "transforms": ("transforms",),
    "validate": ("validation",),
    "fusion": ("validation", "fusion"),
    "wear": ("wear",),
    "retest": ("validation",),
}
"""Per stage, the sections of the protocol that set how much it tests."""


def _short_of(section: str, chosen: Any, default: Any, *keys: str) -> list[str]:
    return [
        f"{section}.{key} is {getattr(chosen, key)}, not {getattr(default, key)}"
        for key in keys
        if getattr(chosen, key) < getattr(default, key)
    ]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _digital_effort(protocol: Protocol) -> tuple[str, list[str]]:
    settings, usual = protocol.digital, plan("linf", protocol.threat.knowledge, CascadeSettings())
    preset = "quick" if protocol.effort == "quick" else settings.preset
    spent = ", ".join(settings.attacks) or f"the {preset} cascade"
    short = _short_of("digital", settings, Digital(), "steps", "restarts") * ("pgd" in usual)
    if settings.attacks and (missing := [name for name in usual if name not in settings.attacks]):
        short.append(f"digital.attacks leaves out {', '.join(missing)}")
    return spent, short


def _sticker_effort(protocol: Protocol) -> tuple[str, list[str]]:
    """More steps make up for fewer views in each. Nothing makes up for fewer restarts."""
    settings = protocol.patch
    plan = search_plan(protocol.effort, settings.steps, settings.restarts, settings.views)
    views, default = (
        _count(plan.views, "view"),
        Patch(steps=DEFAULT_STEPS, restarts=DEFAULT_RESTARTS),
    )
    if plan.adaptive:
        starts = sum(round_.starts for round_ in plan.rounds)
        spent = f"{protocol.effort} effort: up to {starts} starts, {views} a step"
        return spent, _short_of("patch", settings, default, "views")
    steps, restarts = plan.rounds[0].steps, plan.rounds[0].starts
    settings = settings.model_copy(update={"steps": steps, "restarts": restarts})
    short = _short_of("patch", settings, default, "steps", "restarts")
    if steps * plan.views < DEFAULT_STEPS * default.views:
        short += _short_of("patch", settings, default, "views")
    return f"{_count(steps, 'step')} of {views}, {_count(restarts, 'restart')}", short


def effort_of(stage: str, protocol: Protocol) -> SearchEffort | None:
    """None where no attack was searched for."""
    protocol = at_its_effort(protocol)
    searched = protocol.patch.sticker is None or protocol.retest.baseline or stage == "retest"
    if stage == "asset" or not (stage in (*_PIXEL_STAGES, "wear") or searched):
        return None
    if stage == "digital":
        spent, short = _digital_effort(protocol)
    elif stage == "transforms":
        spent = _count(protocol.transforms.steps, "step")
        short = _short_of("transforms", protocol.transforms, Transforms(), "steps")
    elif stage == "wear":
        spent = f"{_count(protocol.wear.placements, 'placement')} for each kind and coverage"
        short = _short_of("wear", protocol.wear, Wear(), "placements")
    else:
        spent, short = _sticker_effort(protocol)
    if protocol.effort == "quick":
        short = ["effort is quick", *short]
    return SearchEffort(spent, short, protocol.acceptance.reduced_effort)


def _effort_check(effort: SearchEffort) -> Check:
    detail = f"The attack had less than the default effort: {'; '.join(effort.short)}."
    if effort.accepted:
        return Check(_EFFORT, True, detail, "The protocol accepts that.")
    response = "Restore the defaults, or accept a floor with acceptance.reduced_effort."
    return Check(_EFFORT, False, detail, response)


def _skips(audit: Audit) -> Iterator[tuple[str, str, bool]]:
    """What was skipped or assumed: the data set's key, a sentence, and whether it is too much."""
    for key, used in audit.used.items():
        keys = (key, "data.sealed") if key == "data.tracks" else (key,)
        skipped = [item for item in audit.skipped if item.data in keys]
        if reasons := Counter(item.reason for item in skipped if item.labelled):
            listed = reasons.total() + used
            sentence = (
                f"{reasons.total()} of {listed} files of {key} were skipped, most often because: "
                f"{reasons.most_common(1)[0][0].rstrip('.')}."
            )
            yield key, sentence, reasons.total() > MOST_SKIPPED * listed
        if unlabelled := [own for own in skipped if not own.labelled and is_picture(own.file)]:
            first, count = unlabelled[0], _count(len(unlabelled), "picture")
            yield (
                key,
                f"{key} has {count} with no label, such as {first.file}: {first.reason}",
                False,
            )
        for note in audit.files[key].notes if key in audit.files else ():
            yield key, f"{key}: {note}", False


def _unused_keys(protocol: Protocol) -> Iterator[str]:
    threat = protocol.threat
    if threat.surrogates and threat.knowledge != "transfer":
        yield "threat.surrogates is set, but only transfer knowledge uses it."
    if threat.target and "targeted" not in (threat.goal, *protocol.digital.goals):
        yield f"threat.target is set, but the goal is {threat.goal}."


def _narrowed(stage: str, protocol: Protocol) -> Iterator[str]:
    """What quick effort left out of what the protocol asks of this stage."""
    lowered = [
        f"{narrowing.key} from {narrowing.written} to {narrowing.used}"
        for narrowing in narrowings(protocol)
        if narrowing.key.partition(".")[0] in _SECTIONS.get(stage, ())
    ]
    if lowered:
        yield f"Quick effort lowered {', '.join(lowered)}."
    if stage == "wear" and (left_out := [k for k in Wear().kinds if k not in protocol.wear.kinds]):
        yield f"wear.kinds leaves out {', '.join(left_out)}."
    if stage == "digital" and protocol.effort == "quick":
        yield "Quick effort leaves out the long attacks, and the health checks that run an attack."


def qualified(stage: str, finding: Finding, protocol: Protocol, audit: Audit) -> Finding:
    """Applying it again, or to a finding that took over an earlier stage's checks, is harmless."""
    if finding.deciding is None:
        return finding
    health = [check for check in finding.health if check.name not in (_EFFORT, _SKIPS, _TUNING)]
    caveats = list(_unused_keys(protocol)) if stage == "asset" else []
    caveats += _narrowed(stage, protocol)
    if (effort := effort_of(stage, protocol)) and effort.short:
        health.append(_effort_check(effort))
    own = "data.test" if stage in _PIXEL_STAGES else "data.tracks"
    for key, sentence, too_many in _skips(audit):
        if too_many:
            health.append(Check(_SKIPS, False, sentence, "Past a tenth, nothing can pass."))
        elif stage == "asset" or key == own:
            caveats.append(sentence)
    if stage == "patch" and (found_m := audit.tuning_distance_m):
        health.append(replace(spans_the_range(found_m, protocol.camera.distance_m), name=_TUNING))
    return replace(finding, health=health, effort=effort, caveats=caveats)
