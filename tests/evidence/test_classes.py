import pandas as pd
import pytest

from physattack.evidence.classes import ClassChange, class_changes


@pytest.mark.parametrize(
    ("images", "lost", "gained", "fell"),
    [
        (2, 2, 0, False),  # two unlucky images, however small the class
        (12, 2, 0, False),
        (3, 3, 0, True),
        (20, 5, 0, False),  # McNemar's p is 1/32
        (20, 6, 0, True),  # and here 1/64
        (100, 15, 0, True),
        (100, 10, 0, False),  # no luck, but within the limit
        (100, 30, 18, False),
    ],
)
def test_a_class_falls_only_past_the_limit_and_past_luck(images, lost, gained, fell):
    assert ClassChange("x", images, images - gained, lost, gained, "y", lost).fell(0.1) is fell


def test_images_are_paired_and_named_by_the_later_model():
    before = pd.DataFrame({"outcome": ["correct"] * 4 + ["wrong"]})
    after = pd.DataFrame({
        "label": [1, 1, 1, 0, 0],
        "predicted": [2, 2, 1, 0, 0],
        "outcome": ["wrong", "wrong", "rejected", "correct", "correct"],
    })  # fmt: skip
    worst, other = class_changes(before, after, ["a", "b", "c"])
    assert worst == ClassChange("b", 3, 3, 3, 0, "c", 2)
    assert (other.name, other.after, other.drop) == ("a", 2, -0.5)
