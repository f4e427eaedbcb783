"""The protocol: everything that is decided before a run."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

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
from physattack.protocol.documents import key_name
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
    Target,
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
_GATED = [name for name in get_args(StageName) if name != "asset"]
"""The stages that give a verdict."""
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
    """The class whose sign gets the sticker. Without it, only the pixel attacks run."""
    artwork: Path | None = None
    """An SVG or PNG of the sign's face, transparent outside the sign. It needs `asset.size_mm`. By
    default the face comes from the catalogue."""
    face: Annotated[Literal["gtsrb", "us", "derived"] | None, keyword(de="gtsrb")] = None
    """The face to use in place of the catalogue's: our German drawing (`gtsrb`), our US drawing
    (`us`), or a face derived from your photos (`derived`)."""
    size_mm: Size = ()
    """The width of the sign's face, or [width, height]. By default the size comes from the
    catalogue."""
    reject_below: Annotated[Number, Field(ge=0, lt=1)] = 0.0
    """The confidence below which your pipeline rejects a prediction. It needs a `threat.boundary`
    of `pipeline` or `system`."""
    plausible_accuracy: Share | None = None
    """The clean accuracy below which the run stops as misconfigured. By default the run stops where
    the accuracy suggests a wrong model card. 0 turns that check off."""

    @model_validator(mode="after")
    def _sized(self) -> Self:
        if self.artwork and not self.size_mm:
            raise ValueError("asset.artwork needs asset.size_mm, the sign's width")
        return self


class Data(Section):
    tracks: Path | None = None
    """A data set of drives past real signs, on which stickers are searched and validated. Without
    real photos, the sticker stages use drawn signs."""
    test: Path | None = None
    """A data set of labelled crops, for clean accuracy and the pixel attacks. Without it, they use
    the signs in `data.frames`, or else drawn signs."""
    frames: Path | None = None
    """A folder of whole road frames with their boxes. Its signs are tested too. For a detector, its
    frames are also the backgrounds of the crops in `data.tracks`."""
    shared_device: bool = False
    """Declares that one camera took both the search drives and the held-out drives. Without this, a
    run refuses a camera that is in both."""
    captures: Path | None = None
    """The manifest of the photos and clips that you took of a printed sticker."""
    captures_share_device: bool = False
    """Declares that one camera took the captures of both the search split and the held-out split.
    Without this, a run refuses a camera that is in both."""
    sealed: Path | None = None
    """A data set of further drives, which only `retest --sign-off` reads."""
    focal_length_px: Positive = 1400.0
    """The camera's focal length, for photos that do not record one. A sign's distance is inferred
    from this and the sign's size."""


class Threat(Section):
    goal: Annotated[GoalKind, Word]
    """What the attacker wants: any outcome in `harm.outcomes` (`untargeted`), a reading in
    `threat.target` (`targeted`), or low confidence in the true class (`confidence`)."""
    target: Target | None = None
    """What a targeted attack makes the model read: a class by name or number, a list of classes,
    `higher_limit`, `lower_limit`, or `not_stop` for any reading that does not mean stop."""
    confidence: OpenShare = 0.5
    """An attack with the `confidence` goal succeeds when the true class's probability falls below
    this."""
    knowledge: Annotated[Knowledge, keyword(whitebox="white_box")]
    """What the attacker gets from the model: gradients (`white_box`), output scores (`scores`),
    only the predicted class (`labels`), or nothing but `threat.surrogates` (`transfer`)."""
    queries: Count = 2000
    """The queries that a black-box pixel attack may make for each image and ε. This does not limit
    the sticker search."""
    surrogates: Annotated[tuple[str, ...], Listed] = ()
    """The cards of the surrogate models on which a `transfer` attacker optimises."""
    perturbation: Annotated[Literal["sticker", "pixels"], Word]
    """What the attacker may change. `pixels` runs only the pixel attacks. `sticker` also searches
    for a sticker within `patch.max_area`."""
    boundary: Annotated[Literal["model", "pipeline", "system"], Word]
    """What is under test: the bare model (`model`), the model with `asset.reject_below`
    (`pipeline`), or the whole vehicle (`system`). Only `system` runs the fusion stage."""

    @property
    def target_words(self) -> str:
        return " or ".join([self.target] if isinstance(self.target, str) else self.target or ())

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.goal == "targeted" and self.target is None:
            raise ValueError("a targeted goal needs threat.target, such as a class or higher_limit")
        if self.knowledge == "transfer" and not self.surrogates:
            raise ValueError("transfer knowledge needs threat.surrogates, a list of model cards")
        return self


class Harm(Section):
    scenario: Annotated[ScenarioKind | None, Word] = None
    """The harm that the simulated vehicle must avoid. The fusion stage is not tested without a
    scenario that suits the sign."""
    outcomes: Annotated[
        tuple[Annotated[Literal["wrong", "rejected", "missed"], Word], ...],
        Listed,
        Field(min_length=1),
    ] = ("wrong", "rejected")
    """The outcomes that count as a success for an untargeted attack. For a detector, `rejected`
    includes `missed`."""
    tolerance_kmh: Annotated[Speed, Field(ge=0)] = 5.0
    """How far the vehicle's speed may be from what the true sign requires before that counts as
    harm. It may be written as `3 mph`."""
    braking_ms2: Positive = 4.0
    """The deceleration above which braking counts as harm in the `needless_braking` scenario."""


class Acceptance(Section):
    success: OpenShare
    """The highest acceptable success rate of an attack. A verdict compares the rate's 95% interval
    with this threshold."""
    harm: OpenShare = 0.2
    """The highest acceptable rate of harm in the fusion stage. Its verdict compares the rate's 95%
    interval with this threshold."""
    reduced_effort: bool = False
    """Lets an attack with less than the default effort give `below_threshold` and pass a gate.
    Every summary then says so."""


class Gate(Section):
    stage: Annotated[StageName, Word, Field(json_schema_extra={"enum": [*_GATED]})] = "validate"
    """The stage that the release gate judges. The gate's result is the exit status of `run --gate`
    and `retest`."""
    rate: Annotated[Literal["success", "error", "harm"] | None, Word] = None
    """The rate that the gate judges. By default it is the rate that decides the stage's verdict.
    The fusion stage takes only `harm`, and no other stage takes that."""
    limit: OpenShare | None = None
    """The highest rate that passes the gate. By default it is the threshold in `acceptance`. It
    cannot be set together with `gate.approved`."""
    approved: Path | None = None
    """The folder of an approved earlier run. The gate then judges the rise since that run, in place
    of a limit. It needs a `gate.stage` of `digital`, `validate`, `fusion` or `retest`."""
    margin: OpenShare = 0.2
    """How far the gated rate, the unconditional error, and the success of each smaller budget and
    each control may rise above those of `gate.approved`. 0.2 is 20 percentage points."""
    min_grade: Annotated[Grade, Word] = Grade.DIGITAL
    """The lowest grade of evidence that can pass the gate."""
    min_clean: Share = 0.8
    """The gate fails a model whose clean accuracy is below this, on the test set or on the gated
    stage's views."""
    min_clean_slice: Share = 0.5
    """The gate fails a model whose clean accuracy is below this in any one weather, light or device
    that has 8 views or more."""
    max_class_drop: Share = MAX_CLASS_DROP
    """How far any one class's clean accuracy may fall since the approved or baseline run. 0.1 is 10
    percentage points."""
    history: Path | None = None
    """The file to which each gate result is added. By default it is in your user's state folder."""

    @field_validator("stage")
    @classmethod
    def _has_verdict(cls, stage: StageName) -> StageName:
        if stage not in _GATED:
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
    """How many test images the pixel attacks take. They take the first ones, or one of each class
    in turn where the set is ordered by class."""
    epsilons: Annotated[
        tuple[Epsilon, ...], Listed, Field(min_length=1, max_length=32), AfterValidator(_ascending)
    ] = (1 / 255, 2 / 255, 4 / 255, 8 / 255)
    """The L∞ budgets of the pixel attacks, each rounded down to a multiple of 1/255. The largest
    decides the verdict."""
    l2: Budgets = ()
    """The L2 budgets of further pixel attacks, for pixel values from 0 to 1."""
    l1: Budgets = ()
    """The L1 budgets of further pixel attacks, for pixel values from 0 to 1."""
    l0: Budgets = ()
    """The L0 budgets of further pixel attacks, as counts of changed values. An RGB pixel has three
    values."""
    goals: Annotated[tuple[Annotated[GoalKind, Word], ...], Listed] = ("untargeted",)
    """The goals for which the pixel attacks are reported, besides `threat.goal`."""
    preset: Annotated[Preset, Word] = "default"
    """The cascade of pixel attacks. `default` gives long attacks only to images that are near the
    decision boundary. `thorough` runs every attack in full on every unbroken image."""
    attacks: Annotated[tuple[Annotated[str, Word], ...], Listed] = ()
    """The names of the pixel attacks to run, in place of those of `digital.preset`."""
    steps: Count = 10
    """The number of steps in each PGD run of the digital stage."""
    restarts: Count = 2
    """The number of PGD runs for each image and budget in the digital stage."""

    @field_validator("attacks")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := [name for name in names if name not in ATTACKS]:
            raise ValueError(f"no such attack. {did_you_mean(unknown[0], ATTACKS).rstrip('.')}")
        return names


class Camera(Section):
    devices: Profiles = tuple(DEVICES)
    """The cameras to simulate, each a shipped name or a device file."""
    weathers: Profiles = tuple(WEATHERS)
    """The weathers to simulate, each a shipped name or a weather file."""
    distance_m: Annotated[Span, between(3, 300)] = ViewingRanges.distance_m
    """The range of distances to the sign along the road. Simulated views are drawn uniformly from
    it, as a car at a steady speed meets them."""
    lane_offset_m: Annotated[Span, between(-15, 15)] = ViewingRanges.lane_offset_m
    """The range of the sign's offset to the right of the camera. A negative offset is to the
    left."""
    height_m: Annotated[Span, between(-3, 10)] = ViewingRanges.height_m
    """The range of the height of the sign's centre above the camera."""
    yaw_deg: Angle = ViewingRanges.yaw_deg
    """The largest angle by which the sign is turned about its pole, either way."""
    pitch_deg: Angle = ViewingRanges.pitch_deg
    """The largest angle by which the sign is tilted, forwards or backwards."""
    roll_deg: Angle = ViewingRanges.roll_deg
    """The largest angle by which the sign is rotated in its own plane, either way."""
    speed_kmh: Annotated[Speed, Field(ge=0, le=300)] = ViewingRanges.speed_kmh
    """The speed of the simulated camera, which sets the motion blur. It may be written as `30
    mph`."""
    box_error: Annotated[Number, Field(ge=0, le=0.3)] = ViewingRanges.box_error
    """The largest error in each edge of the box that is cropped round the sign, as a share of the
    box's size."""
    placement_error_mm: Annotated[Number, Field(ge=0, le=200)] = ViewingRanges.placement_error_mm
    """The largest distance, across and down, by which a person misplaces the sticker on the
    sign."""
    paper_brightness: Annotated[Span, between(0.1, 10)] = ViewingRanges.paper_brightness
    """The range of the ratio between the daylight that white paper reflects and the daylight that
    the sign's white sheeting reflects. The attacker chooses a paper within it."""


class Transforms(Section):
    samples: Count = 64
    """How many of the digital stage's images the transforms stage attacks. It takes the first
    ones."""
    epsilon: Epsilon | None = None
    """The L∞ budget of the transforms stage. By default it is the largest of `digital.epsilons`."""
    steps: Count = 40
    """The number of steps in each attack of the transforms stage."""
    views: Annotated[Whole, Field(ge=1, le=256)] = 8
    """The number of fresh random views on which the transforms stage scores each attacked image."""


class Patch(Section):
    max_area: Annotated[Number, Field(gt=0, le=1)] = 0.1
    """The largest area of the sticker, as a share of the sign's face."""
    pieces: Annotated[Whole, Field(ge=1, le=12)] = 4
    """The largest number of separate pieces in the sticker."""
    min_feature_mm: NonNegative = 15.0
    """The smallest width of any part of the sticker, so that it can be cut out."""
    keep_out_mm: Annotated[tuple[Region, ...], Listed] = ()
    """Boxes that the sticker must leave uncovered, each [left, top, right, bottom] from the top
    left of the sign's face."""
    keep_legend: bool = False
    """Keeps the sticker off the sign's digits, letters or pictogram, so that it cannot forge
    another sign."""
    printer: str = "four-colour"
    """The printer whose inks the sticker may use: `four-colour`, `monochrome`, an ICC profile, or
    the YAML file that `physattack calibrate` writes."""
    palette: Annotated[tuple[Colour, ...], Listed, Field(max_length=4096)] = ()
    """The sRGB colours that the sticker may use, in place of the inks of `patch.printer`."""
    curve: Annotated[
        tuple[OpenShare, ...], Listed, Field(max_length=20), AfterValidator(_ascending)
    ] = (0.1, 0.25, 0.5)
    """The areas of smaller stickers that are searched too, as shares of `patch.max_area`. They give
    the curve of success against area."""
    cells: Annotated[Whole, Field(ge=8, le=128)] | None = None
    """The number of grid cells across the sign's face. Each cell of the sticker has one ink. By
    default there are 32, and up to 64 in the search's later rounds."""
    steps: Count | None = None
    """The number of optimisation steps for the best restarts of the sticker search. By default the
    search adds rounds until its result is clear."""
    views: Annotated[Whole, Field(ge=1, le=1024)] = 16
    """The number of random views over which each step of the sticker search averages its gradient
    (EOT)."""
    restarts: Annotated[Whole, Field(ge=1, le=100)] | None = None
    """The number of random restarts of the sticker search. The tuning split chooses among them. By
    default the search adds rounds until its result is clear."""
    sticker: Path | None = None
    """The `sticker.png` of an earlier run, to be tested in place of a new search. The other files
    of its `patch` folder must lie beside it."""
    paper: Annotated[Paper, Word] = "a4"
    """The paper size of the print sheets."""

    @model_validator(mode="before")
    @classmethod
    def _without_objective(cls, values: Any) -> Any:
        """Stored protocols hold `objective`, whose work the fusion stage's own search does."""
        if not isinstance(values, dict):
            return values
        return {key: value for key, value in values.items() if key_name(str(key)) != "objective"}


class Validate(Section):
    simulated_drives: Annotated[Whole, Field(ge=1, le=1000)] = 24
    """The number of simulated drives past the drawn sign on which the sticker is validated."""
    frames: Annotated[Whole, Field(ge=2, le=200)] = 20
    """The number of frames in each simulated drive."""
    distance_tolerance: OpenShare = 0.15
    """How far a captured photo's distance may differ from that of the clean photo with which it is
    paired, as a share of the distance."""
    angle_tolerance_deg: Positive = 7.5
    """How far a captured photo's viewing angle may differ from that of the clean photo with which
    it is paired."""


class Wear(Section):
    kinds: Annotated[
        tuple[Annotated[DamageKind, keyword(stickers="sticker", shadows="shadow")], ...], Listed
    ] = tuple(DAMAGE)
    """The kinds of damage that the wear stage applies. With an empty list, that stage is not
    tested."""
    coverage: Coverages = (0.05, 0.1, 0.2)
    """The shares of the sign's face that the wear stage covers with stickers, tape, graffiti, dirt
    or snow."""
    translucent_coverage: Coverages = (0.25, 0.5, 0.75)
    """The shares of the sign's face that the wear stage fades or puts in shadow."""
    placements: Annotated[Whole, Field(ge=4, le=10_000)] = DEFAULT_PLACEMENTS
    """The number of placements that the wear stage tries in its search for the worst one, for each
    kind of damage and each coverage."""
    photos: Annotated[Whole, Field(ge=1, le=100_000)] = 120
    """The largest number of held-out photos that the wear stage damages. They are taken evenly from
    every drive."""
    keep_legend: bool | None = None
    """Keeps the worst placement of damage from hiding the sign's digits, letters or pictogram. By
    default it follows `patch.keep_legend`."""


class Retest(Section):
    baseline: Path | None = None
    """The folder of the earlier run whose sticker a retest replays. `physattack retest` sets it."""
    model: str | None = None
    """The card of a second model, which the retest stage of this same run tests. It cannot be set
    together with `retest.baseline` or `gate.approved`."""


class Protocol(Section):
    format_version: Version = 1
    """The version of the protocol's file format."""
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0
    """The random seed of the attacks. It does not change how the data is split."""
    model: str
    """The model under test: the path of a model card, `reference` or `reference-hardened`."""
    effort: Annotated[Effort, Word] = "default"
    """How much work the attacks may do. A quick run can show that an attack succeeds, but cannot
    pass without `acceptance.reduced_effort`."""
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
