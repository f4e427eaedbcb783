"""The protocol's vehicle, scenario and safeguards, as the simulation takes them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from physattack.data.classes import speed_limit_kmh
from physattack.driving.episodes import System
from physattack.driving.interface import Policy
from physattack.driving.perception import Detector
from physattack.driving.safeguards import Tracking
from physattack.driving.scenarios import Scenario
from physattack.driving.vehicle import Vehicle
from physattack.errors import InputError
from physattack.files import file_digest
from physattack.models.weights import import_callable
from physattack.protocol.card import locate
from physattack.stages.study import Study


def scenario_of(study: Study) -> Scenario:
    harm, classes = study.protocol.harm, study.model.classes
    if harm.scenario is None:
        raise InputError("patch.objective: a system objective needs a harm.scenario.")
    if harm.scenario != "missed_stop" and speed_limit_kmh(classes[study.label]) is None:
        raise InputError(
            f"harm.scenario: {harm.scenario} needs a speed limit, not '{classes[study.label]}'."
        )
    return Scenario(harm.scenario, study.label, classes, harm.tolerance_kmh, harm.braking_ms2)


def vehicle_of(study: Study) -> Vehicle:
    settings, scenario = study.protocol.fusion, scenario_of(study)
    usual_kmh = scenario.true_kmh if scenario.kind == "needless_braking" else Vehicle.speed_kmh
    return Vehicle(
        settings.speed_kmh or usual_kmh, settings.frame_rate_hz, settings.latency_s,
        settings.braking_ms2, settings.friction,
    )  # fmt: skip


def confirm_frames(study: Study) -> int:
    tracking = study.protocol.fusion.safeguards().get("tracking")
    return tracking.confirm_frames if isinstance(tracking, Tracking) else 1


def policy_digest(study: Study) -> list[str]:
    policy = study.protocol.fusion.policy
    return [file_digest(file) for file in locate(policy, Path())[1]] if policy else []


def _policy(reference: str) -> Callable[[], Policy]:
    """A class is made afresh for each simulation, so that it can keep state."""
    found = import_callable(locate(reference, Path())[0])
    return found if isinstance(found, type) else lambda: found


def system_of(study: Study) -> System:
    settings = study.protocol.fusion
    detector = Detector(
        settings.detection_range_m or np.inf, settings.missed_detections, settings.missed_run
    )
    policy = _policy(settings.policy) if settings.policy else None
    return System(settings.safeguards(), settings.prefer, policy, detector)
