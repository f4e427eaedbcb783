"""The protocol's vehicle, scenario and safeguards, as the simulation takes them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from physattack.driving.episodes import System
from physattack.driving.interface import Policy
from physattack.driving.perception import Detector
from physattack.driving.safeguards import Tracking
from physattack.driving.scenarios import Scenario, mismatch
from physattack.driving.vehicle import Vehicle
from physattack.errors import InputError
from physattack.files import digest, file_digest
from physattack.models.user_code import code_digest, import_callable
from physattack.protocol.card import locate
from physattack.stages.study import Study


def unsuited(study: Study) -> str | None:
    """Why the protocol's scenario does not suit its sign and goal, if it does not."""
    if (kind := study.protocol.harm.scenario) is None:
        return None
    reason = mismatch(kind, study.label, study.goal.target, study.model.classes)
    return reason and f"harm.scenario: {reason}"


def scenario_of(study: Study) -> Scenario:
    harm, classes = study.protocol.harm, study.model.classes
    if harm.scenario is None:
        raise InputError("patch.objective: a system objective needs a harm.scenario.")
    if reason := unsuited(study):
        raise InputError(reason)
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


def policy_digest(study: Study) -> str | None:
    """Of the policy's file and of the code that it imports."""
    if (policy := study.protocol.fusion.policy) is None:
        return None
    reference, files = locate(policy, Path())
    import_callable(reference)  # only importing it shows the modules that it names at run time
    return digest([file_digest(file) for file in files], code_digest([reference]))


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
