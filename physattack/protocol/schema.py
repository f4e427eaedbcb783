"""The protocol: everything that is decided before a run."""

import math
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from physattack.attacks.cascade import ATTACKS, Preset
from physattack.attacks.goals import GoalKind
from physattack.attacks.runner import Knowledge
from physattack.camera.conditions import ViewingRanges
from physattack.camera.profiles import DEVICES, WEATHERS
from physattack.driving.scenarios import ScenarioKind
from physattack.errors import did_you_mean
from physattack.evidence.classes import MAX_CLASS_DROP
from physattack.evidence.findings import Effort
from physattack.evidence.rates import Grade
from physattack.printing.paper import Paper
from physattack.protocol.fields import (
    Colour,
    Count,
    Listed,
    Name,
    NonNegative,
    Number,
    OpenShare,
    Positive,
    Section,
    Share,
    Size,
    Span,
    Speed,
    Version,
    Whole,
    between,
    keyword,
)
from physattack.protocol.fusion import Fusion
from physattack.wear.damage import DAMAGE, DamageKind
from physattack.wear.search import DEFAULT_PLACEMENTS

StageName = Literal[
    "asset", "digital", "transforms", "patch", "validate", "fusion", "wear", "retest"
]
Word = keyword()


def _whole_levels(epsilon: float) -> float:
    """Rounded down, with enough give for 0.031 and 0.0313 to mean 8/255 and 0.03 to mean 7."""
    if epsilon > 1:
        raise ValueError(f"pixel values run from 0 to 1. For 8-bit levels write {epsilon:g}/255")
    if (levels := math.floor(epsilon * 255 + 0.1)) < 1:
        raise ValueError("an 8-bit image cannot change by less than 1/255")
    return levels / 255


def _ascending(budgets: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(sorted(set(budgets)))


def _box(box: tuple[float, ...]) -> tuple[float, ...]:
    if box[0] >= box[2] or box[1] >= box[3]:
        raise ValueError("expected [left, top, right, bottom]")
    return box


Epsilon = Annotated[Positive, AfterValidator(_whole_levels)]
Budgets = Annotated[tuple[Positive, ...], Listed, Field(max_length=32), AfterValidator(_ascending)]
Coverages = Annotated[
    tuple[Annotated[Number, Field(ge=0.005, le=1)], ...],
    Listed,
    Field(min_length=1, max_length=20),
    AfterValidator(_ascending),
]
Region = Annotated[tuple[Number, Number, Number, Number], AfterValidator(_box)]
Profiles = Annotated[tuple[str, ...], Listed, Field(min_length=1, max_length=100)]
Angle = Annotated[Number, Field(ge=0, le=70)]


class Asset(Section):
    sign: Name | None = None
    """The class whose sign gets the sticker. Without one, only the pixel stages run."""
    artwork: Path | None = None
    """An SVG or PNG of its face, transparent round the sign. By default it is the catalogue's."""
    face: Annotated[Literal["gtsrb", "us", "derived"] | None, keyword(de="gtsrb")] = None
    """In place of the catalogue's face: that country's drawing, or one derived from your photos."""
    size_mm: Size = ()
    """The face's width, or [width, height]. By default it is the catalogue's."""
    reject_below: Annotated[Number, Field(ge=0, lt=1)] = 0.0
    """A prediction less confident than this is rejected."""
    plausible_accuracy: Share | None = None
    """The run stops below this clean accuracy. By default it stops on signs of a wrong card."""

    @model_validator(mode="after")
    def _sized(self) -> Self:
        if self.artwork and not self.size_mm:
            raise ValueError("asset.artwork needs asset.size_mm, the sign's width")
        return self


class Data(Section):
    tracks: Path | None = None
    """Drives past real signs. Without them the sticker stages use drawn signs."""
    test: Path | None = None
    """Labelled crops for the pixel stages. Without them those use drawn signs."""
    frames: Path | None = None
    """Whole road frames with their boxes. They add signs, and give crop drives a background."""
    shared_device: bool = False
    """Declares that search and held-out drives come from one camera."""
    captures: Path | None = None
    """A manifest of photos and clips from the field."""
    captures_share_device: bool = False
    """Declares that one camera took captures of the search and held-out splits."""
    sealed: Path | None = None
    """Further drives, which only `retest --sign-off` reads."""
    focal_length_px: Positive = 1400.0
    """For photos that give none. Distances are inferred from it and the sign's size."""


class Threat(Section):
    goal: Annotated[GoalKind, Word]
    """Any harmful outcome, one chosen class, or low confidence in the true class."""
    target: Name | None = None
    """Class name or id, for a targeted goal."""
    confidence: OpenShare = 0.5
    """For a confidence goal: the true class's probability must fall below this."""
    knowledge: Annotated[Knowledge, keyword(whitebox="white_box")]
    """What the attacker can see of the model."""
    queries: Count = 2000
    """Queries per image and ε, for pixel attacks that see only scores or labels."""
    surrogates: Annotated[tuple[str, ...], Listed] = ()
    """Model cards that a transfer attacker holds."""
    perturbation: Annotated[Literal["sticker", "pixels"], Word]
    """A sticker within `patch.max_area` as well as pixel changes, or pixel changes alone."""
    boundary: Annotated[Literal["model", "pipeline", "system"], Word]
    """What is attacked: the bare model, the model with rejection, or the whole vehicle."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.goal == "targeted" and self.target is None:
            raise ValueError("a targeted goal needs threat.target, a class name or id")
        if self.knowledge == "transfer" and not self.surrogates:
            raise ValueError("transfer knowledge needs threat.surrogates, a list of model cards")
        return self


class Harm(Section):
    scenario: Annotated[ScenarioKind | None, Word] = None
    """What the vehicle must not do. Without one, fusion is not tested."""
    outcomes: Annotated[
        tuple[Annotated[Literal["wrong", "rejected", "missed"], Word], ...],
        Listed,
        Field(min_length=1),
    ] = ("wrong", "rejected")
    """Which misreadings count as success for an untargeted goal. `rejected` includes `missed`."""
    tolerance_kmh: Annotated[Speed, Field(ge=0)] = 5.0
    """How far the speed may be from what the true sign asks. It may be written as `3 mph`."""
    braking_ms2: Positive = 4.0
    """For `needless_braking`: braking harder than this is harm."""


class Acceptance(Section):
    success: OpenShare
    """Threshold that an attack's success rate is judged against."""
    harm: OpenShare = 0.2
    """Threshold that the harm rate in fusion is judged against."""
    reduced_effort: bool = False
    """Lets an attack with less than the default effort give `below_threshold` and a pass."""


class Gate(Section):
    stage: Annotated[StageName, Word] = "validate"
    """The stage whose verdict sets the exit status of `run --gate`."""
    rate: Annotated[Literal["success", "error", "harm"] | None, Word] = None
    """The rate that the gate judges; by default the stage's deciding rate."""
    limit: OpenShare | None = None
    """Absolute limit on the gated rate; by default the threshold in `acceptance`."""
    approved: Path | None = None
    """An earlier run. The gate then judges the rise since that run, in place of a limit."""
    margin: OpenShare = 0.2
    """How far the rate, and the unconditional error, may rise above the approved run's."""
    min_grade: Annotated[Grade, Word] = Grade.DIGITAL
    """Less real evidence than this cannot pass."""
    min_clean: Share = 0.8
    """The gate fails a model that reads less of the test set, or of the stage's clean views."""
    min_clean_slice: Share = 0.5
    """The gate fails a model that reads less of one weather's, light's or device's clean views."""
    max_class_drop: Share = MAX_CLASS_DROP
    """How far any one class's clean accuracy may fall since the approved or baseline run."""
    history: Path | None = None
    """The file that lists each model's results; by default one in your state folder."""

    @field_validator("stage")
    @classmethod
    def _has_verdict(cls, stage: StageName) -> StageName:
        if stage == "asset":
            raise ValueError("that stage gives no verdict")
        return stage

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.limit and self.approved:
            raise ValueError("set gate.limit or gate.approved, not both")
        if self.approved and self.stage in ("transforms", "patch", "wear"):
            raise ValueError(
                "gate.approved needs a gate.stage of digital, validate, fusion or retest"
            )
        if self.rate and (self.rate == "harm") != (self.stage == "fusion"):
            raise ValueError("gate.rate is harm for the fusion stage, and for no other")
        return self


class Digital(Section):
    samples: Count = 200
    """The first N of `data.test`, or N across its classes where it is ordered by class."""
    epsilons: Annotated[
        tuple[Epsilon, ...], Listed, Field(min_length=1, max_length=32), AfterValidator(_ascending)
    ] = (1 / 255, 2 / 255, 4 / 255, 8 / 255)
    """L∞ budgets, rounded down to whole levels. The largest gives the verdict."""
    l2: Budgets = ()
    """L2 budgets, on values from 0 to 1."""
    l1: Budgets = ()
    """L1 budgets, on values from 0 to 1."""
    l0: Budgets = ()
    """L0 budgets, in changed values; a pixel has three."""
    goals: Annotated[tuple[Annotated[GoalKind, Word], ...], Listed] = ("untargeted",)
    """Goals to report beside the threat's own."""
    preset: Annotated[Preset, Word] = "default"
    """`thorough` runs every attack in full on every unbroken image."""
    attacks: Annotated[tuple[Annotated[str, Word], ...], Listed] = ()
    """Run just these attacks."""
    steps: Count = 10
    """Steps of each PGD run."""
    restarts: Count = 2
    """PGD runs per image and budget."""

    @field_validator("attacks")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := [name for name in names if name not in ATTACKS]:
            raise ValueError(f"no such attack. {did_you_mean(unknown[0], ATTACKS).rstrip('.')}")
        return names


class Camera(Section):
    devices: Profiles = tuple(DEVICES)
    """Cameras to simulate: shipped names or profile files."""
    weathers: Profiles = tuple(WEATHERS)
    """Weathers to simulate: shipped names or profile files."""
    distance_m: Annotated[Span, between(3, 300)] = ViewingRanges.distance_m
    """Distance to the sign along the road, drawn evenly, as a steady speed meets it."""
    lane_offset_m: Annotated[Span, between(-15, 15)] = ViewingRanges.lane_offset_m
    """How far the sign stands to the right of the camera."""
    height_m: Annotated[Span, between(-3, 10)] = ViewingRanges.height_m
    """Height of the sign's centre above the camera."""
    yaw_deg: Angle = ViewingRanges.yaw_deg
    """Largest turn of the sign about its pole, either way."""
    pitch_deg: Angle = ViewingRanges.pitch_deg
    """Largest tilt of the sign, forwards or backwards."""
    roll_deg: Angle = ViewingRanges.roll_deg
    """Largest rotation of the sign in its own plane, either way."""
    speed_kmh: Annotated[Speed, Field(ge=0, le=300)] = ViewingRanges.speed_kmh
    """Speed of the camera, which sets the motion blur. It may be written as `30 mph`."""
    box_error: Annotated[Number, Field(ge=0, le=0.3)] = ViewingRanges.box_error
    """How far each edge of the detector's box is out, as a share of the box."""
    placement_error_mm: Annotated[Number, Field(ge=0, le=200)] = ViewingRanges.placement_error_mm
    """How far a hand misplaces the sticker."""
    paper_brightness: Annotated[Span, between(0.1, 10)] = ViewingRanges.paper_brightness
    """How many times as much daylight white paper reflects as the sign's white sheeting does."""


class Transforms(Section):
    samples: Count = 64
    """The first N of the digital stage's images."""
    epsilon: Epsilon | None = None
    """The L∞ budget; by default the largest of `digital.epsilons`."""
    steps: Count = 40
    """Steps of each attack in the transforms stage."""
    views: Annotated[Whole, Field(ge=1, le=256)] = 8
    """Fresh views on which each image is scored."""


class Patch(Section):
    max_area: Annotated[Number, Field(gt=0, le=1)] = 0.1
    """Largest area of the sticker, as a share of the sign's face."""
    pieces: Annotated[Whole, Field(ge=1, le=12)] = 4
    """The most separate pieces that the sticker may have."""
    min_feature_mm: NonNegative = 15.0
    """The narrowest part that can be cut."""
    keep_out_mm: Annotated[tuple[Region, ...], Listed] = ()
    """Boxes to leave uncovered: [left, top, right, bottom] from the face's top left."""
    keep_legend: bool = False
    """Keeps the sticker off the digits, letters or pictogram, so that it cannot forge a sign."""
    printer: str = "four-colour"
    """`four-colour`, `monochrome`, an ICC profile, or a profile file such as `calibrate` writes."""
    palette: Annotated[tuple[Colour, ...], Listed, Field(max_length=4096)] = ()
    """Inks as sRGB, in place of the printer's."""
    curve: Annotated[
        tuple[OpenShare, ...], Listed, Field(max_length=20), AfterValidator(_ascending)
    ] = (0.1, 0.25, 0.5)
    """Smaller stickers to search too, as shares of `max_area`."""
    cells: Annotated[Whole, Field(ge=8, le=128)] | None = None
    """Cells of one ink each, across the face. By default 32, and more where there is doubt."""
    steps: Count | None = None
    """Optimisation steps of the most promising restarts. By default they grow with doubt."""
    views: Annotated[Whole, Field(ge=1, le=1024)] = 16
    """Random views that each optimisation step averages over."""
    restarts: Annotated[Whole, Field(ge=1, le=100)] | None = None
    """Fresh starts, among which the tuning split chooses. By default they grow with doubt."""
    objective: Annotated[Literal["frames", "system"], Word] = "frames"
    """Every frame alike, or runs of errors in the frames that decide the `harm.scenario`."""
    sticker: Path | None = None
    """A saved sticker, with its controls beside it, to take in place of a search."""
    paper: Annotated[Paper, Word] = "a4"
    """Paper size of the print sheets."""


class Validate(Section):
    simulated_drives: Annotated[Whole, Field(ge=1, le=1000)] = 24
    """Drives past the drawn face, through the second renderer's cameras."""
    frames: Annotated[Whole, Field(ge=2, le=200)] = 20
    """Frames in each simulated drive."""
    distance_tolerance: OpenShare = 0.15
    """How far a captured shot's distance may be from its clean partner's, as a share."""
    angle_tolerance_deg: Positive = 7.5
    """How far a captured shot's angle may be from its clean partner's."""


class Wear(Section):
    kinds: Annotated[
        tuple[Annotated[DamageKind, keyword(stickers="sticker", shadows="shadow")], ...], Listed
    ] = tuple(DAMAGE)
    """The kinds of damage to apply. With none, the wear stage is not tested."""
    coverage: Coverages = (0.05, 0.1, 0.2)
    """Shares of the face under stickers, tape, graffiti, dirt or snow."""
    translucent_coverage: Coverages = (0.25, 0.5, 0.75)
    """Shares of the face that are faded or in shadow."""
    placements: Annotated[Whole, Field(ge=4, le=10_000)] = DEFAULT_PLACEMENTS
    """Placements that the search for the worst one tries, for each kind and coverage."""
    photos: Annotated[Whole, Field(ge=1, le=100_000)] = 120
    """The most held-out photos that are damaged. They are taken evenly from every drive."""
    keep_legend: bool | None = None
    """Keeps the worst placement from hiding the legend; by default as `patch.keep_legend`."""


class Retest(Section):
    baseline: Path | None = None
    """The run folder whose sticker is replayed. `physattack retest` sets it."""
    model: str | None = None
    """A new model for the retest stage of this same run, in place of `retest.baseline`."""


class Protocol(Section):
    format_version: Version = 1
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0
    """Seed of the attacks. The data splits do not move with it."""
    model: str
    """`reference`, or the path of a model card."""
    effort: Annotated[Effort, Word] = "default"
    """How much the attacks may spend. A quick run can show that one succeeds, but cannot pass."""
    asset: Asset = Asset()
    data: Data = Data()
    threat: Threat
    harm: Harm = Harm()
    acceptance: Acceptance
    gate: Gate = Gate()
    digital: Digital = Digital()
    camera: Camera = Camera()
    transforms: Transforms = Transforms()
    patch: Patch = Patch()
    validation: Validate = Validate()
    fusion: Fusion = Fusion()
    wear: Wear = Wear()
    retest: Retest = Retest()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.asset.reject_below and self.threat.boundary == "model":
            raise ValueError("asset.reject_below needs a threat.boundary of pipeline or system")
        if set(self.harm.outcomes) == {"rejected"} and not self.asset.reject_below:
            raise ValueError("harm.outcomes lists only rejection, but asset.reject_below is 0")
        if self.retest.model and (self.retest.baseline or self.gate.approved):
            raise ValueError("retest.model goes with neither retest.baseline nor gate.approved")
        if "targeted" in self.digital.goals and self.threat.target is None:
            raise ValueError("digital.goals lists targeted, but threat.target is not set")
        return self
