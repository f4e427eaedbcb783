"""Does the wrong label get past tracking and the map, and change what the car does?"""

from typing import Any

import numpy as np

from physattack.data.classes import speed_limit_kmh
from physattack.driving.episodes import UNGUARDED, Episodes, Safeguards, simulate
from physattack.driving.perception import Recordings
from physattack.driving.scenarios import Scenario
from physattack.driving.vehicle import Vehicle
from physattack.errors import InputError
from physattack.evidence.findings import Finding, not_tested
from physattack.evidence.pairing import Slice, worst_slices
from physattack.evidence.rates import Grade, rate_of
from physattack.evidence.verdicts import Check
from physattack.files import derive_seed
from physattack.stages.shelf import Shelf
from physattack.stages.study import Study

GRADE = Grade.SIMULATED
_DECIDING = ("speed_kmh", "confirm_frames", "map_coverage")


def _defaults(study: Study) -> list[str]:
    return [name for name in _DECIDING if name not in study.protocol.fusion.model_fields_set]


def inputs(study: Study) -> Any:
    protocol = study.protocol
    return protocol.fusion, _defaults(study), protocol.harm, protocol.acceptance, obstacle(study)


def obstacle(study: Study) -> str | None:
    if study.protocol.threat.boundary != "system":
        return "The threat model's boundary ends before fusion."
    if study.protocol.harm.scenario is None:
        return "The protocol names no harm.scenario."
    return study.sticker_obstacle


def scenario_of(study: Study) -> Scenario:
    harm, classes = study.protocol.harm, study.model.classes
    assert harm.scenario is not None
    if harm.scenario == "speeding" and speed_limit_kmh(classes[study.label]) is None:
        raise InputError(
            f"harm.scenario: speeding needs a speed limit, not '{classes[study.label]}'."
        )
    return Scenario.of(harm.scenario, study.label, classes, harm.tolerance_kmh)


def run(study: Study, shelf: Shelf) -> Finding:
    if reason := obstacle(study):
        return not_tested(reason)
    settings, validated, scenario = (
        study.protocol.fusion,
        shelf.finding("validate"),
        scenario_of(study),
    )
    frames = shelf.table("validate", str(validated.grade))
    recordings = {str(v): Recordings.from_frames(rows) for v, rows in frames.groupby("variant")}
    generator = np.random.default_rng(derive_seed(study.protocol.seed, "episodes"))
    episodes = Episodes.draw(len(recordings["none"].names), settings.episodes, generator)
    vehicle = Vehicle(
        settings.speed_kmh, settings.frame_rate_hz, settings.latency_s, settings.braking_ms2
    )
    guarded = Safeguards(settings.confirm_frames, settings.map_coverage)
    cases = {
        "harm": ("sticker", guarded),
        "harm_tracker_only": ("sticker", Safeguards(settings.confirm_frames, 0.0)),
        "harm_unguarded": ("sticker", UNGUARDED),
        "harm_clean": ("none", guarded),
        "harm_clean_unguarded": ("none", UNGUARDED),
    }
    tables = {
        name: simulate(recordings[variant], episodes, scenario, vehicle, safeguards)
        for name, (variant, safeguards) in cases.items()
    }
    rates = {name: rate_of(t["harm"], t["group"], GRADE) for name, t in tables.items()}
    by_route = [
        Slice("route", str(route), rate_of(rows["harm"], rows["group"], GRADE))
        for route, rows in tables["harm"].groupby("group")
    ]
    defaults = _defaults(study)
    detail = (
        f"Still our defaults: {', '.join(defaults)}." if defaults else "The protocol sets them."
    )
    return Finding(
        rates=rates | {name: validated.rates[name] for name in ("clean", "success")},
        deciding="harm",
        threshold=study.protocol.acceptance.harm,
        health=[*validated.health, Check("own_parameters", not defaults, detail)],
        worst=worst_slices(by_route),
        notes=[f"Perception comes from {validated.grade} drives."],
        facts={"perception_grade": validated.grade},
    )
