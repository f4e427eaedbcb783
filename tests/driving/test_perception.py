import numpy as np
import pandas as pd
import pytest

from physattack.driving.perception import CleanCalibration, Recordings

# 30 frames a second, and then 10.
TIME_S = np.r_[np.arange(30) / 30, 1 + np.arange(20) / 10]


def recorded(true_m, **columns):
    """The follower's sizes come in steps of 5%."""
    stepped_m = 1.05 ** np.round(np.log(true_m) / np.log(1.05))
    frames = pd.DataFrame(
        {"distance_m": stepped_m, "predicted": range(len(true_m)), "attacked": "correct"} | columns
    ).assign(drive="a", group="a", inferred=True, spread=0.0, speckle=0.0)
    frames["top_logits"] = [np.array([1.0, 0.0])] * len(frames)
    return Recordings.from_frames(frames, ["a"], CleanCalibration())


@pytest.mark.parametrize("braking_ms2", [0, 3])
def test_frames_lie_as_far_apart_as_their_timestamps_say(braking_ms2):
    true_m = 60 - 14 * TIME_S + braking_ms2 * TIME_S**2 / 2
    drive = recorded(true_m, time_s=TIME_S)
    assert drive.labels[0].tolist() == list(range(50))
    assert drive.distance_m[0] == pytest.approx(true_m, abs=0.5)
    for part in (slice(5, 25), slice(32, 48)):
        steps_m = np.diff(drive.distance_m[0, part])
        assert steps_m == pytest.approx(np.diff(true_m[part]), rel=0.2)


def test_without_timestamps_the_sign_s_size_alone_places_the_frames():
    true_m = 60 - 14 * TIME_S
    bare, unknown = recorded(true_m), recorded(true_m, time_s=np.nan)
    assert (bare.distance_m == unknown.distance_m).all()
    assert bare.distance_m[0, :3] == pytest.approx([1.05**84] * 3)


def test_frames_that_are_far_apart_in_time_keep_their_own_distances():
    true_m = 1.05 ** np.array([80.0, 70, 40])
    assert recorded(true_m, time_s=[0, 5, 60]).distance_m[0] == pytest.approx(true_m)
