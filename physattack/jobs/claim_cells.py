"""A case's claims as cells of a sweep."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from physattack.attacks.goals import Goal
from physattack.driving.scenarios import ScenarioKind, mismatch
from physattack.errors import InputError
from physattack.files import digest
from physattack.jobs.sweep import ANY, Cell, protocol_of, scenario_for
from physattack.protocol.case_file import Claim
from physattack.protocol.schema import Protocol
from physattack.readers.reader import Reader
from physattack.signs.class_names import require_class
from physattack.stages.patch.settings import Patch
from physattack.stages.protocols import protocol_from
from physattack.study.targets import NOT_STOP, target_of


@dataclass(frozen=True)
class ClaimCell(Cell):
    """`targets` are empty for any reading. `baseline` is this claim's run for an earlier model."""

    scenario: ScenarioKind | None
    targets: tuple[str, ...]
    keep_legend: bool
    simulated: bool
    baseline: Path | None = None

    @property
    def name(self) -> str:
        words = re.sub(r"[^a-z0-9_.]+", "-", f"{self.sign} {self.scenario or self.target}".lower())
        return f"{words[:60]}-{digest(asdict(self) | {'baseline': None})[:8]}"

    @property
    def title(self) -> str:
        """It tells any two claims apart, and is the same for every model."""
        aim = f", read as {self.target}" * (self.target != ANY)
        hazard = self.scenario or "misreading"
        return (
            f"{self.sign}: {hazard}{aim}, {100 * self.area:g}%{', legend kept' * self.keep_legend}"
        )

    @property
    def stages(self) -> tuple[str, ...]:
        return ("fusion", "retest") if self.baseline else ("fusion",)

    def protocol(self, shared: Protocol, model: Reader) -> Protocol:
        plain = Cell(self.sign, ANY, self.area, self.model, self.seed)
        values, gate = protocol_of(plain, shared, model).model_dump(), shared.gate
        values["patch"] |= {"curve": Patch.of(shared).curve, "keep_legend": self.keep_legend}
        values["harm"] |= {"scenario": self.scenario if self.simulated else None}
        values["threat"] |= {"goal": "targeted", "target": self.targets} if self.targets else {}
        values["threat"] |= {"perturbation": "sticker"} | (
            {"boundary": "system"} if self.simulated else {}
        )
        stage = "fusion" if gate.stage == "fusion" and self.simulated else "validate"
        own = {} if stage == gate.stage else {"rate": None, "limit": None}
        values["gate"] = gate.model_dump() | own | {"stage": stage, "approved": None}
        return protocol_from(values | {"retest": {"baseline": self.baseline}})


def _harmful_readings(scenario: ScenarioKind | None, model: Reader, label: int) -> tuple[str, ...]:
    """Empty where any misreading will do: a limit that is not read is broken too."""
    if scenario == "missed_stop" and model.catalogue[label].must_stop:
        return (NOT_STOP,)
    if scenario != "needless_braking":
        return ()
    return ("lower_limit", *(sign.name for sign in model.catalogue if sign.must_stop))


def _cell(claim: Claim, protocol: Protocol, model: Reader) -> ClaimCell:
    catalogue, patch = model.catalogue, Patch.of(protocol)
    sign = catalogue[label := require_class(claim.sign, model.classes, "sign")]
    stated = (claim.target,) if isinstance(claim.target, str) else claim.target or ()
    usual = claim.scenario or (None if stated else scenario_for(sign, [], protocol.harm.scenario))
    readings = []
    if targets := stated or _harmful_readings(usual, model, label):
        goal = Goal("targeted", target_of(targets, model, frozenset()))
        readings = [catalogue[k] for k in goal.targets_for(label, len(model.classes)) if k != label]
        if not readings and stated:
            raise InputError(
                f"no other class of the model is {' or '.join(targets)} for '{sign.name}'."
            )
    scenario = usual or scenario_for(sign, readings, protocol.harm.scenario)
    if scenario and (reason := mismatch(scenario, sign, readings)):
        raise InputError(reason)
    return ClaimCell(
        sign=sign.name,
        target=" or ".join(stated) or ANY,
        area=claim.max_area or patch.max_area,
        model=protocol.model,
        seed=protocol.seed,
        scenario=scenario,
        targets=targets,
        keep_legend=patch.keep_legend if claim.keep_legend is None else claim.keep_legend,
        simulated=bool(claim.scenario or (scenario and protocol.threat.boundary == "system")),
    )


def claim_cells(
    claims: Sequence[Claim], protocol: Protocol, model: Reader, source: Path
) -> list[ClaimCell]:
    """Every mistake in the claims is named at once, before any work."""
    cells, mistakes = dict[str, ClaimCell](), []
    for number, claim in enumerate(claims, 1):
        try:
            if cells.setdefault((cell := _cell(claim, protocol, model)).title, cell) is not cell:
                raise InputError(f"an earlier claim is the same: {cell.title}.")
        except InputError as error:
            mistakes.append(f"{source}, claim {number}: {error}")
    if mistakes:
        raise InputError("\n".join(mistakes))
    return list(cells.values())
