import pytest

from physattack.evidence.findings import Finding, not_tested
from physattack.evidence.rates import Grade, rate_of
from physattack.protocol.schema import Gate
from physattack.runs.gate import decide


def finding(successes, drives=30, clean=30, grade=Grade.COMPOSITED):
    counts = {"success": (successes, drives), "clean": (clean, 30)}
    rates = {
        name: rate_of([i < k for i in range(n)], range(n), grade) for name, (k, n) in counts.items()
    }
    return Finding(rates, "success", 0.2)


@pytest.mark.parametrize(
    ("found", "status"),
    [
        (finding(0), "passed"),
        (finding(25), "failed"),
        (finding(0, drives=8), "undecided"),
        (finding(0, drives=18, clean=18), "failed"),
        (finding(0, grade=Grade.SIMULATED), "undecided"),
        (not_tested(""), "undecided"),
    ],
)
def test_only_enough_real_evidence_on_a_working_model_passes(found, status):
    assert decide(Gate(min_grade="composited"), {"validate": found}, "validate").status == status
