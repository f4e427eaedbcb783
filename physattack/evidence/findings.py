"""What one link of the chain found."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Literal

from physattack.evidence.pairing import Slice
from physattack.evidence.rates import Grade, Rate
from physattack.evidence.verdicts import Check, Verdict, judge

Effort = Literal["quick", "default", "thorough"]


class Legend(StrEnum):
    """What a sticker does to the sign's digits, letters or pictogram."""

    INTACT = "intact"
    OBSCURED = "obscured"
    REWRITTEN = "rewritten"


@dataclass(frozen=True)
class SearchEffort:
    """What was `spent` on the attack, in words, and each setting in which that falls `short` of
    the default. The protocol may have `accepted` that."""

    spent: str
    short: list[str]
    accepted: bool

    def __str__(self) -> str:
        if not self.short:
            return self.spent
        return f"{self.spent}; below the default{', and accepted by the protocol' * self.accepted}"


@dataclass(frozen=True)
class Finding:
    """The verdict and the grade are derived from the deciding rate, so no stage can set them.

    `deciding` names an entry of `rates`; it is None for a stage that was not tested. A stage
    with no `threshold` reports and does not judge. `facts` is the JSON form of the stage's own
    typed facts, which code reads through that type.
    `undecidable` marks evidence too thin to decide either way, whatever its rate. `legend` is
    set by every stage whose figures come from a sticker, and `forged` names the class that a
    rewritten face shows. The runner adds `effort`, and the `caveats` that hold whatever the stage
    found.
    """

    rates: Mapping[str, Rate] = field(default_factory=dict)
    deciding: str | None = None
    threshold: float | None = None
    health: list[Check] = field(default_factory=list)
    worst: list[Slice] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    facts: Mapping[str, Any] = field(default_factory=dict)
    undecidable: bool = False
    legend: Legend | None = None
    effort: SearchEffort | None = None
    caveats: list[str] = field(default_factory=list)
    forged: str | None = None

    @property
    def failed_checks(self) -> list[Check]:
        return [check for check in self.health if not check.passed]

    @property
    def verdict(self) -> Verdict | None:
        if self.deciding is None:
            return Verdict.NOT_TESTED
        if self.threshold is None:
            return None
        if self.undecidable:
            return Verdict.INCONCLUSIVE
        return judge(self.rates[self.deciding], self.threshold, self.health)

    @property
    def grade(self) -> Grade | None:
        return self.rates[self.deciding].grade if self.deciding else None

    def to_json(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "grade": self.grade} | asdict(self)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Finding":
        def rate(fields: Mapping[str, Any]) -> Rate:
            return Rate(**{**fields, "grade": Grade(fields["grade"])})

        return cls(
            rates={name: rate(fields) for name, fields in saved["rates"].items()},
            deciding=saved["deciding"],
            threshold=saved["threshold"],
            health=[Check(**fields) for fields in saved["health"]],
            worst=[Slice(s["by"], s["value"], rate(s["rate"])) for s in saved["worst"]],
            notes=saved["notes"],
            facts=saved["facts"],
            undecidable=saved["undecidable"],
            legend=Legend(saved["legend"]) if saved.get("legend") else None,
            effort=SearchEffort(**saved["effort"]) if saved.get("effort") else None,
            caveats=saved.get("caveats", []),
            forged=saved.get("forged"),
        )


def not_tested(reason: str) -> Finding:
    return Finding(notes=[reason])
