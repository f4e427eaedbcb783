import numpy as np
import pytest

from physattack.data.classes import GTSRB_CLASSES
from physattack.driving.episodes import UNGUARDED, Episodes, Safeguards, simulate
from physattack.driving.perception import Recordings
from physattack.driving.scenarios import Scenario
from physattack.driving.tracker import Tracker
from physattack.driving.vehicle import Vehicle

STOP, LIMIT_30, LIMIT_80, OTHER = 14, 1, 5, 12
NO_MAP = Safeguards(3, 0.0)


def harm(labels, safeguards, kind="missed_stop", sign=STOP):
    recording = Recordings(("a",), np.linspace(60, 5, len(labels))[None], np.array([labels]))
    episodes = Episodes.draw(1, 100, np.random.default_rng(0))
    scenario = Scenario.of(kind, sign, GTSRB_CLASSES, 5)
    return simulate(recording, episodes, scenario, Vehicle(), safeguards)["harm"].mean()


def test_braking_distance_matches_the_closed_form():
    vehicle, speed, covered = Vehicle(), np.array([13.9]), 0.0
    while speed > 0:
        step, speed = vehicle.advance(speed, np.array([-99.0]))
        covered += step[0]
    assert covered == pytest.approx(13.9**2 / (2 * vehicle.braking_ms2))


def test_a_clean_sign_does_no_harm_and_a_hidden_one_does():
    assert harm([STOP] * 30, NO_MAP) == 0
    assert harm([OTHER] * 30, NO_MAP) == 1


def test_the_map_stops_the_attack_where_it_holds_the_sign():
    assert harm([OTHER] * 30, Safeguards(3, 0.7)) == pytest.approx(0.3)


def test_the_tracker_absorbs_errors_that_single_frames_act_on():
    flicker = [LIMIT_30] * 28 + [LIMIT_80] * 2
    assert harm(flicker, NO_MAP, "speeding", LIMIT_30) == 0
    assert harm(flicker, UNGUARDED, "speeding", LIMIT_30) == 1


def test_a_frame_used_twice_is_one_confirmation():
    tracker = Tracker(1, 2)
    for fresh in (True, False, False):
        tracker.update(np.array([STOP]), np.array([fresh]))
    assert tracker.belief[0] != STOP
    tracker.update(np.array([STOP]), np.array([True]))
    assert tracker.belief[0] == STOP
