from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from physattack.evidence.classes import ClassChange, class_changes


def compared(before, after, labels, drives=None):
    """From whether each model reads each image correctly."""
    old, new = (
        pd.DataFrame({
            "label": labels, "predicted": labels, "group": drives,
            "outcome": np.where(right, "correct", "wrong"),
        })
        for right in (before, after)
    )  # fmt: skip
    return class_changes(old, new, [str(label) for label in range(max(labels) + 1)])


def fallen(*arguments):
    return [change.name for change in compared(*arguments) if change.fell(0.1)]


def one_class(images, lost, gained=0, drive_length=1):
    """Class 0 changes so, and 42 others of 20 drives do not."""
    after = np.r_[np.arange(images) >= lost, np.ones(42 * 20, bool)]
    before = np.r_[np.arange(images)[::-1] >= gained, np.ones(42 * 20, bool)]
    labels = np.r_[np.zeros(images, int), np.arange(1, 43).repeat(20)]
    drives = np.r_[np.arange(images) // drive_length, images + np.arange(42 * 20)]
    return fallen(before, after, labels, drives)


@pytest.mark.parametrize(
    ("images", "lost", "gained", "drive_length", "fell"),
    [
        (12, 2, 0, 1, False),
        (3, 3, 0, 1, True),  # too few for McNemar's test, but no other class changes at all
        (20, 5, 0, 1, False),  # McNemar's p is 1/32
        (20, 6, 0, 1, True),  # and here 1/64
        (68, 11, 1, 1, True),  # from 67 to 57
        (100, 15, 0, 1, True),
        (100, 15, 0, 10, False),  # the same images are two drives
        (100, 10, 0, 1, False),  # no luck, but within the limit
        (100, 30, 18, 1, False),
    ],
)
def test_a_class_falls_only_past_the_limit_and_past_luck(images, lost, gained, drive_length, fell):
    assert one_class(images, lost, gained, drive_length) == (["0"] if fell else [])


def test_the_chance_is_mcnemars_corrected_for_every_class_that_could_have_fallen():
    """Ten classes each differ on 8 of 20 images. One loses all 8, and the others as many as 4."""
    lost = np.r_[8, [4] * 9].repeat(20)
    image = np.tile(np.arange(20), 10)
    change = compared((image < lost) | (image >= 8), image >= lost, np.arange(10).repeat(20))[0]
    assert 0.7 * change.chance == pytest.approx(1 - (1 - 2**-8) ** 10)


def equal_models(random, classes, drives, frames):
    """Classes and drives differ in how hard they are, and each model has its luck on each drive."""
    hardness = random.beta(1, 12, classes).repeat(drives)
    errors = (random.beta(0.3 * hardness, 0.3 * (1 - hardness)).repeat(frames) for _ in range(2))
    before, after = (random.random(len(error)) >= error for error in errors)
    labels = np.arange(classes).repeat(drives * frames)
    return before, after, labels, np.arange(classes * drives).repeat(frames)


@pytest.mark.parametrize("shape", [(43, 30, 1), (43, 6, 10), (100, 6, 1)])
def test_equal_models_seldom_fail_and_a_blind_one_does(shape):
    random = np.random.default_rng(0)
    pairs = [equal_models(random, *shape) for _ in range(20)]
    assert sum(bool(fallen(*pair)) for pair in pairs) <= 2
    before, after, labels, drives = pairs[0]
    assert "7" in fallen(before | (labels == 7), after & (labels != 7), labels, drives)


def test_a_stored_change_keeps_the_rule_that_judged_it():
    assert [ClassChange("x", 20, 20, lost, 0, "y", lost).fell(0.1) for lost in (5, 6)] == [
        False,
        True,
    ]


def test_images_are_paired_and_named_by_the_later_model():
    before = pd.DataFrame({"outcome": ["correct"] * 4 + ["wrong"]})
    after = pd.DataFrame({
        "label": [1, 1, 1, 0, 0],
        "predicted": [2, 2, 1, 0, 0],
        "outcome": ["wrong", "wrong", "rejected", "correct", "correct"],
    })  # fmt: skip
    worst, other = class_changes(before, after, ["a", "b", "c"])
    assert replace(worst, chance=None) == ClassChange("b", 3, 3, 3, 0, "c", 2)
    assert (other.name, other.after, other.drop) == ("a", 2, -0.5)
