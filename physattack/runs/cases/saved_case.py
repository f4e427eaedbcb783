"""The content of a safety case's `summary.json`, and reading it back from its folder."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError, computed_field

from physattack.errors import InputError
from physattack.evidence.findings import Legend
from physattack.evidence.judge import Reason, worst_status
from physattack.evidence.rates import Rate, whole_percent
from physattack.evidence.verdicts import GATE_STATUSES, WORST_FIRST, ClaimStatus, Status, percent
from physattack.files import digest
from physattack.protocol.case_file import Accepted, CaseFile
from physattack.runs.cases.claims import judgement_of
from physattack.runs.gate.comparison import changes
from physattack.runs.storage.folder import FORMAT_VERSION, read_record
from physattack.runs.storage.record import ModelRecord
from physattack.runs.storage.results import REPORT, SUMMARY, SavedRun
from physattack.signs.neighbours import Ceiling
from physattack.stages.definition import counted_noun
from physattack.stages.sticker.held_out.facts import ValidateFacts

CASE_FILE = "case.yaml"
"""The copy of the claims' file that a case's folder keeps."""
_RATES = ("success", "clean", "control_plain", "control_random", "replay")
_RESULTS = {"passed": "passes", "failed": "fails", "undecided": "is undecided"}
_WORDS = {
    "fails": ("fails", "fail"),
    "undecided": ("is undecided", "are undecided"),
    "accepted": ("is an accepted risk", "are accepted risks"),
    "holds": ("holds", "hold"),
}


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Update(_Record):
    """How a claim has changed since the baseline case.

    Attributes:
        shown: The rates that were shown to move.
        before: The claim's rates in the baseline case.
        unconfirmed: Why a clear change in success or harm does not count as better or worse.
        settings: The settings of the vehicle, the gate and the effort that changed.
    """

    was: ClaimStatus
    direction: Literal["better", "worse", "unchanged"]
    shown: list[str]
    before: dict[str, Rate] = {}
    unconfirmed: list[str] = []
    settings: list[str] = []


class Certificate(_Record):
    """A guard's certified rates. `file` lies in the case's folder.

    `trained_on` counts the certified pictures that the model or its guard was trained on.
    """

    square: Rate
    free_form: Rate
    file: str
    sha256: str
    trained_on: int = 0

    @property
    def warning(self) -> str | None:
        """A warning to show beside certified rates that include training pictures, or None."""
        if not self.trained_on:
            return None
        return (
            f"{self.trained_on} of the certificate's {self.square.n} pictures are from training "
            "drives, which flatters it (unseen_in_training failed)."
        )


class ClaimResult(_Record):
    """The status and rates that a claim's run gives.

    `settle` says what would decide an undecided claim. `smallest_area` is that of the smallest
    sticker that defeats the model.
    """

    status: ClaimStatus
    reason: str
    settle: tuple[str, ...] = ()
    rates: dict[str, Rate] = {}
    smallest_area: float | None = None
    legend: Legend | None = None
    run_sha256: str | None = None

    @classmethod
    def of(cls, run: SavedRun, accepted: Accepted | None, today: date) -> "ClaimResult":
        judged = judgement_of(run, accepted, today)
        validated, retested = run.findings["validate"], run.findings["retest"]
        sticker = retested if retested.deciding else validated
        rates = {name: sticker.rates[name] for name in _RATES if name in sticker.rates}
        rates |= {n: rate for n, rate in run.findings["fusion"].rates.items() if n == "harm"}
        return cls(
            status=judged.status,
            reason=judged.reason,
            settle=judged.settle,
            rates=rates,
            smallest_area=ValidateFacts.of(validated).smallest_area,
            legend=sticker.legend,
            run_sha256=digest(run.summary["stages"], run.audit.protocol_sha256),
        )


def claim_title(
    sign: str,
    hazard: str | None,
    target: str | None,
    area: float,
    keep_legend: bool,
    settings: Mapping[str, Any],
) -> str:
    """Return a claim's name, which tells any two claims apart and is the same for every model.

    `settings` are the protocol's keys that the claim replaces.
    """
    phrases = {
        "fusion.only_speeds_kmh": lambda kmh: f"at {' or '.join(f'{v:g}' for v in kmh)} km/h",
        "acceptance.success": lambda limit: f"success under {percent(limit)}",
        "acceptance.harm": lambda limit: f"harm under {percent(limit)}",
        "harm.tolerance_kmh": lambda kmh: f"within {kmh:g} km/h",
        "harm.braking_ms2": lambda ms2: f"braking up to {ms2:g} m/s²",
    }
    limits = "".join(f", {phrases[key](value)}" for key, value in settings.items())
    aim = f", read as {target}" if target else ""
    legend = ", legend kept" if keep_legend else ""
    return f"{sign}: {hazard or 'misreading'}{aim}, {100 * area:g}%{legend}{limits}"


class ClaimRecord(ClaimResult):
    """One judged claim. `name` holds all of its limits, and `run` lies in the case's folder.

    `left_out` lists the ways in which the claim tests less than its whole hazard.
    """

    name: str
    sign: str
    hazard: str | None
    target: str | None
    max_area: float
    keep_legend: bool
    accepted: Accepted | None
    left_out: tuple[str, ...] = ()
    run: str | None = None
    ceiling: Ceiling | None = None
    certificate: Certificate | None = None
    update: Update | None = None

    @property
    def risk(self) -> float:
        """The rate of harm, or the sticker's success if harm was not simulated."""
        rate = self.rates.get("harm") or self.rates.get("success")
        return (rate and rate.value) or 0.0

    def failures(self, run: SavedRun | None, judged_on: date) -> list[Reason]:
        """Return the reasons for which the claim fails on its `run`. There may be none."""
        if self.status != "fails" or run is None:
            return []
        reasons = judgement_of(run, self.accepted, judged_on).result.reasons
        return [reason for reason in reasons if reason.status == "failed"]


def _settings(run: SavedRun) -> dict[str, str]:
    """Return, as text by key, the settings in which a run may differ from its baseline."""
    values = {"effort": run.protocol.effort} | {
        f"{block}.{key}": setting_text(value)
        for block in ("fusion", "gate", "acceptance")
        for key, value in run.protocol.setting(block).model_dump(mode="json").items()
        if key not in ("our_defaults", "acceptable_cost", "history", "policy")
    }
    policy = run.audit.files_sha256.get("fusion.policy")
    return values | {"fusion.policy": f"code {policy[:12]}" if policy else setting_text(None)}


def setting_text(value: object) -> str:
    """Format a protocol's value, or a block of them, for a sentence."""
    if isinstance(value, dict):
        return f"({', '.join(f'{key} {setting_text(each)}' for key, each in value.items())})"
    return "not set" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def update_since(was: ClaimRecord, old: SavedRun, now: ClaimResult, new: SavedRun) -> Update:
    """Compare a claim with its baseline. A clear rise in any rate makes it worse."""
    paired = [c for c in changes([(old, new)]) if c.measure.startswith(("sticker success", "harm"))]
    moved = [change for change in paired if change.reading in ("higher", "lower")]
    unconfirmed = [change.note for change in paired if change.reading == "inconclusive"]
    harms = [rates["harm"] for rates in (was.rates, now.rates) if "harm" in rates]
    apart = len(harms) == 2 and max(r.low for r in harms) > min(r.high for r in harms)
    if apart and not any(change.measure == "harm" for change in paired):
        unconfirmed.append("the vehicle or its drives differ, so the harm is not paired")
    before, after = _settings(old), _settings(new)
    steps = WORST_FIRST.index(now.status) - WORST_FIRST.index(was.status)
    # Only the evidence can make a claim better: neither an acceptance nor a doubt does.
    better = (now.status == "holds" and steps > 0) or bool(moved)
    worse = any(change.value > 0 for change in moved) or (
        steps < 0 and (was.status == "holds" or not moved)
    )
    return Update(
        was=was.status,
        direction="worse" if worse else "better" if better else "unchanged",
        shown=[
            f"{c.measure} went from {whole_percent(c.old)} to {whole_percent(c.new)}" for c in moved
        ],
        before=was.rates,
        unconfirmed=list(dict.fromkeys(unconfirmed)),
        settings=[f"{k} went from {before[k]} to {v}" for k, v in after.items() if v != before[k]],
    )


def data_digest(folder: Path, claims: Sequence[ClaimRecord]) -> str:
    """Hash the names of a case's claims, with the data that each one's run has read."""
    return digest({c.name: SavedRun(folder / c.run).audit.data_sha256 for c in claims if c.run})


def wholly_covered(claims: Sequence[ClaimRecord]) -> set[tuple[str, str | None]]:
    """Return each (sign, hazard) that one of the claims covers in full."""
    return {(claim.sign, claim.hazard) for claim in claims if not claim.left_out}


class CaseRecord(_Record):
    """A whole judged case.

    `uncovered` lists the hazards that no claim covers, by sign. `meaningless` lists the signs that
    have no claim and for which the catalogue names no hazard. `dropped` lists the baseline's claims
    that this case lacks. `protocol` is the one that all claims share, with every override that was
    given. Earlier releases did not save it.
    """

    format_version: int = FORMAT_VERSION
    case: CaseFile
    case_sha256: str
    judged_on: date
    model: ModelRecord
    data_sha256: str
    versions: dict[str, str]
    claims: list[ClaimRecord]
    uncovered: dict[str, list[str]]
    meaningless: list[str]
    baseline: ModelRecord | None = None
    dropped: list[str] = []
    protocol: dict[str, Any] | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Status:
        return worst_status(GATE_STATUSES[claim.status] for claim in self.claims)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def gate(self) -> dict[str, str]:
        """The case's status and its reason, in the same form as `gate` in a run's summary."""
        return {"status": self.status, "reason": f"{self.headline} {self.tally}"}

    @property
    def accepted_risks(self) -> str | None:
        """For a case that passes only with accepted risks, the words that say so."""
        count = sum(claim.status == "accepted" for claim in self.claims)
        if self.status != "passed" or not count:
            return None
        return f"only with {count} accepted {'risks' if count > 1 else 'risk'}"

    @property
    def headline(self) -> str:
        """The result in one sentence, which opens every summary."""
        result = _RESULTS[self.status]
        return (
            f"The case {result} {risks}."
            if (risks := self.accepted_risks)
            else f"The case {result}."
        )

    @property
    def tally(self) -> str:
        """A sentence that counts the claims of each status."""
        counts = Counter(claim.status for claim in self.claims)
        parts = [f"{counts[s]} {_WORDS[s][counts[s] > 1]}" for s in WORST_FIRST if counts[s]]
        return f"Of {counted_noun(len(self.claims), 'claim')}, {', '.join(parts)}."

    @property
    def worst_first(self) -> list[ClaimRecord]:
        """The claims sorted by status, then by risk, and then by the smallest defeating area."""
        return sorted(
            self.claims,
            key=lambda c: (
                WORST_FIRST.index(c.status),
                -round(c.risk, 1),
                c.smallest_area or 1,
                -c.risk,
            ),
        )

    @property
    def worth_printing(self) -> list[ClaimRecord]:
        """The claims whose stickers ever worked, with the most useful to test in print first.

        A print tells most about an undecided or accepted claim, and nothing about a forgery.
        """
        worked = [c for c in self.claims if "success" in c.rates and c.rates["success"].k]
        order = ("undecided", "accepted", "fails", "holds")
        return sorted(
            worked,
            key=lambda c: (
                c.legend is Legend.REWRITTEN,
                order.index(c.status),
                -(c.rates["success"].value or 0),
            ),
        )


def is_case(path: Path) -> bool:
    return (path / SUMMARY).is_file() and "claims" in read_record(path / SUMMARY)


@dataclass(frozen=True)
class SavedCase:
    path: Path

    @cached_property
    def summary(self) -> dict[str, Any]:
        return read_record(self.path / SUMMARY)

    @cached_property
    def record(self) -> CaseRecord:
        try:
            return CaseRecord.model_validate(self.summary)
        except ValidationError as error:
            raise InputError(f"{self.path} is not a finished physattack case.") from error

    @property
    def report(self) -> Path:
        return self.path / REPORT

    def inside(self, name: str) -> Path:
        if not (path := self.path / name).resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"{self.path / SUMMARY} names {name}, which lies outside its folder.")
        return path

    def failures_of(self, claim: ClaimRecord) -> list[Reason]:
        """Return the reasons for which one of its claims fails."""
        return claim.failures(self.run_of(claim), self.record.judged_on)

    def run_of(self, claim: ClaimRecord) -> SavedRun | None:
        return SavedRun(self.inside(claim.run)) if claim.run else None
