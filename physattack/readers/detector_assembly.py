"""Building a Detector: try the original, then find a copy that agrees with it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from physattack.errors import InputError, first_line
from physattack.models.detection.heads import HEADS, Decode
from physattack.models.detection.outputs import Candidates, OutputLayout, tensors_of
from physattack.models.detection.pipeline import CandidateNetwork, DetectionSettings
from physattack.models.detection.possible_layouts import possible_layouts
from physattack.models.detection.sources import Body, DetectorSource
from physattack.models.interception import StraightThrough
from physattack.preprocessing.steps import Preprocessing
from physattack.readers.detector import Detector
from physattack.readers.detector_probe import Probe, is_torchvision, layout_shown_by
from physattack.readers.reader import Origin, Reader, Traits, input_gradient
from physattack.signs.catalogue import Catalogue

_TOLERANCE = 0.15
"""In a score, on a clear sign. A float copy of a quantised network differs by a few hundredths."""


@dataclass(frozen=True)
class Decoding:
    """What a card says of a detector's outputs. What it leaves out follows from the model.

    `head` is the name of a family, or the user's function.
    """

    head: str | Decode
    layout: OutputLayout | None = None
    letterbox_stated: bool = True
    nms_across_classes: bool | None = None


@contextmanager
def _blaming_the_detector(name: str, probe: Probe) -> Iterator[None]:
    try:
        with torch.no_grad():
            yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except Exception as error:  # the user's code, or a runtime with its own error types
        raise InputError(
            f"{name}: the detector fails on a frame of {probe.size}: {first_line(error)} "
            "Check size, layout and head."
        ) from error


def _settled(
    source: DetectorSource,
    decoding: Decoding,
    settings: DetectionSettings,
    probe: Probe,
    catalogue: Catalogue,
) -> tuple[OutputLayout | Decode, DetectionSettings]:
    """How the outputs are read, and the settings with the family's own conventions."""
    head, across = decoding.head, decoding.nms_across_classes
    if not isinstance(head, str):
        return head, replace(settings, nms_across_classes=bool(across))
    across = HEADS[head].nms_across_classes if across is None else across
    settings = replace(settings, nms_across_classes=across)
    if usual := HEADS[head].layout:
        return decoding.layout or usual, settings
    outputs = source.original(settings.network.encode(probe.frame[None]).contiguous())
    layout = decoding.layout or layout_shown_by(
        outputs, source.output_names, head == "boxes", probe, catalogue
    )
    as_torchvision = is_torchvision(outputs) or source.output_names[:3] == (
        "boxes",
        "labels",
        "scores",
    )
    if (
        (head == "detr" or as_torchvision)
        and source.takes_any_size
        and not decoding.letterbox_stated
    ):
        settings = replace(settings, letterbox="unpadded")
    return layout, settings


def _checked(candidates: Candidates, classes: int) -> Candidates:
    boxes, scores = candidates
    if boxes.shape != (len(scores), 4) or scores.shape[1:] != (classes,):
        raise InputError(
            f"its head gives boxes of shape {tuple(boxes.shape)} and scores of shape "
            f"{tuple(scores.shape)}, but classes lists {classes}. Check head and classes."
        )
    if scores.isnan().any() or boxes.isnan().any():
        raise InputError("the model's output holds NaN.")
    if not ((scores >= 0) & (scores <= 1 + 1e-4)).all():
        raise InputError("its scores do not lie between 0 and 1. Check head, outputs and scale.")
    return candidates


def _best_scores(scores: Tensor) -> Tensor:
    return nn.functional.pad(scores, (0, 0, 0, 1)).amax(0)


def _before_nms(
    make: Callable[[], Body], way: Preprocessing, probe: Probe, expected: Candidates
) -> CandidateNetwork:
    """A cut graph, read by the layout that finds what the whole one finds on the probe."""
    body, classes, wanted = make(), expected[1].shape[1], probe.on_the_sign(expected)
    with torch.no_grad():
        tensors = tensors_of(body(way.encode(probe.frame[None]).contiguous()))

    def gap(layout: OutputLayout) -> float:
        found = probe.on_the_sign(layout.decode(tensors, probe.size, classes))
        return float((found - wanted).abs().max())

    layouts = [own for own in possible_layouts(tensors, probe.size, classes) if not own.labels]
    if (
        not layouts
        or wanted.max() < 2 * _TOLERANCE
        or gap(best := min(layouts, key=gap)) > _TOLERANCE
    ):
        raise ValueError("we cannot find the candidates before its own NMS; export it without NMS")
    return CandidateNetwork(body, best, way, classes)


def _faithful_copy(
    makers: Sequence[Callable[[], CandidateNetwork]], probe: Tensor, expected: Tensor
) -> tuple[CandidateNetwork | None, bool, str]:
    """The first copy that differentiates and agrees, and if it has hard steps; or why none."""
    problems = []
    for make in makers:
        try:
            network, tracked = make(), probe.clone().requires_grad_()
            with torch.enable_grad(), StraightThrough() as mode:
                scores = network(tracked)[1]
                gradient = input_gradient(_best_scores(scores).sum(), tracked)
        except Exception as error:  # converters and users' code raise anything
            problems.append(f"no differentiable copy runs ({first_line(error)})")
            continue
        ours, theirs = scores.detach(), expected
        if ours.shape != theirs.shape:  # an NMS has dropped the classes with low scores
            theirs = _best_scores(theirs)
            ours = _best_scores(ours).where(theirs > 0, 0)
        gap = float((ours - theirs).abs().max()) if ours.numel() else 0.0
        if gap <= _TOLERANCE and (not len(scores) or bool(gradient.any())):
            return network, mode.steps > 0, ""
        problems.append(
            f"its differentiable copy is out by {gap:.2f} in a score, or has no gradient"
        )
    return None, False, problems[0] if problems else "it is a scoring function"


def assemble_detector(
    source: DetectorSource,
    decoding: Decoding,
    catalogue: Catalogue,
    stated: DetectionSettings,
    origin: Origin,
    classifier: Reader | None = None,
    sign_labels: Sequence[int] = (),
) -> Detector:
    count, way, probe = (
        len(catalogue.names),
        stated.network,
        Probe.of(catalogue, stated.network.size),
    )

    def network(make: Callable[[], Body]) -> CandidateNetwork:
        return CandidateNetwork(make(), head, way, count, source.output_names)

    with _blaming_the_detector(origin.name, probe):
        head, settings = _settled(source, decoding, stated, probe, catalogue)
        original = network(lambda: source.original)
        first, again = (_checked(original(probe.frame), count) for _ in range(2))
    repeats = first[1].shape == again[1].shape and torch.allclose(first[1], again[1], atol=1e-5)
    if not repeats or (classifier and classifier.traits.random):
        raise InputError(f"{origin.name}: a detector must give the same answer to the same frame.")
    makers = [partial(network, make) for make in source.copies]
    if isinstance(head, OutputLayout) and head.labels:
        # Behind an NMS, a sign that has fallen under its threshold gives no gradient.
        makers[:0] = [partial(_before_nms, cut, way, probe, first) for cut in source.before_nms()]
    gradients, hard_steps, problem = _faithful_copy(makers, probe.frame, first[1])
    if classifier and not classifier.has_gradients:
        gradients, problem = None, "its classifier gives none"
    notes = [f"The model gives no gradients, since {problem}. Query attacks are used."] * (
        not gradients
    )
    inferred = (settings.described, head.stated) if isinstance(head, OutputLayout) else ()
    traits = Traits(False, hard_steps, (*source.notes, *notes), conventions=repr(inferred))
    return Detector(
        original, gradients, catalogue, settings, traits, origin, classifier, sign_labels
    )
