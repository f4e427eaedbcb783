import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from physattack.evidence.findings import Finding
from physattack.evidence.pairing import paired_rates, slices, worst_slices
from physattack.evidence.rates import Grade, rate_of
from physattack.evidence.verdicts import Check, Verdict, groups_needed, judge, reachable

G = Grade.SIMULATED


def drives(*rates, frames=30):
    hits = np.concatenate([np.arange(frames) < rate * frames for rate in rates])
    return rate_of(hits, np.repeat(range(len(rates)), frames), G)


def test_independent_views_get_the_exact_binomial_interval_marked_optimistic():
    rate, exact = rate_of([1] * 7 + [0] * 33, None, G), binomtest(7, 40).proportion_ci()
    assert (rate.low, rate.high) == pytest.approx((exact.low, exact.high))
    assert rate.optimistic


def test_frames_of_one_drive_are_not_independent():
    assert drives(*[0] * 6).high == pytest.approx(0.459, abs=1e-3)
    assert (groups_needed(0.2), groups_needed(0.1)) == (17, 36)
    assert drives(*[0] * 17).high < 0.2 < drives(*[0] * 16).high


@pytest.mark.parametrize(
    ("count", "truth", "correlation"), [(6, 0.1, 0.5), (6, 0.5, 0.9), (30, 0.9, 0.1)]
)
def test_intervals_cover_the_true_rate(count, truth, correlation):
    random, total = np.random.default_rng(0), 1 / correlation - 1
    chances = random.beta(truth * total, (1 - truth) * total, (300, count, 1))
    trials = random.random((300, count, 30)) < chances
    rates = [rate_of(hits.ravel(), np.repeat(range(count), 30), G) for hits in trials]
    assert np.mean([rate.low <= truth <= rate.high for rate in rates]) >= 0.93


def test_a_failed_check_blocks_only_the_flattering_verdict():
    failed = [Check("converged", False, "")]
    assert judge(drives(*[0] * 20), 0.2) is Verdict.BELOW_THRESHOLD
    assert judge(drives(*[0] * 20), 0.2, failed) is Verdict.INCONCLUSIVE
    assert judge(drives(*[1] * 8), 0.2, failed) is Verdict.ATTACK_SUCCEEDS
    assert judge(rate_of([], None, G), 0.2) is Verdict.INCONCLUSIVE
    assert reachable(8, 0.2) == [Verdict.ATTACK_SUCCEEDS]


VIEWS = pd.DataFrame({
    "group": ["a", "a", "b", "b"],
    "clean": ["correct", "wrong", "correct", "correct"],
    "attacked": ["rejected", "wrong", "correct", "correct"],
    "hit": [True, True, False, False],
})  # fmt: skip


def test_success_counts_only_views_read_correctly_without_the_attack():
    counts = {name: (rate.k, rate.n) for name, rate in paired_rates(VIEWS, G).items()}
    assert counts == {
        "success": (1, 3),
        "clean": (3, 4),
        "error": (2, 4),
        "wrong": (1, 4),
        "rejected": (1, 4),
    }


def test_a_finding_keeps_its_worst_slice_through_json():
    worst = worst_slices(slices(VIEWS, ["group"], G))
    finding = Finding(paired_rates(VIEWS, G), "success", 0.2, worst=worst)
    assert [piece.value for piece in worst] == ["a"]
    assert Finding.from_json(finding.to_json()) == finding
