"""Building a Detector: try the original, then find a copy that agrees with it."""

import ast
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from physattack.data.codecs.images import to_tensor
from physattack.errors import InputError, first_line
from physattack.models.detection.heads import Candidates, Decode
from physattack.models.detection.pipeline import CandidateNetwork, DetectionSettings
from physattack.models.formats.loading import ModelFile, is_onnx, load_module, require_model_file
from physattack.models.formats.torch_modules import input_type
from physattack.models.interception import StraightThrough
from physattack.models.networks import Frozen, private_copy
from physattack.readers.detector import Detector
from physattack.readers.reader import Origin, Reader, Traits, input_gradient, probe_images
from physattack.signs.catalogue import Catalogue
from physattack.signs.faces import FACES

Body = Callable[[Tensor], Any]
_TOLERANCE = 0.15
"""In a score, on a clear sign. A float copy of a quantised network differs by a few hundredths."""


@dataclass(frozen=True)
class DetectorSource:
    """The `original`, and ways to make a differentiable copy. `names` are from its metadata."""

    original: Body
    copies: Sequence[Callable[[], Body]] = ()
    shape: tuple[int | None, ...] = ()
    names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class _InPrecision(Frozen):
    def __init__(self, body: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.body, self._dtype = body, dtype

    def forward(self, inputs: Tensor) -> Any:
        return self.body(inputs.to(self._dtype))


def source_of_module(module: nn.Module) -> DetectorSource:
    own = private_copy(module)
    if (dtype := input_type(own)) == torch.float32:
        return DetectorSource(own, (lambda: own,))
    original = _InPrecision(own, dtype)
    return DetectorSource(original, (lambda: private_copy(own).float(), lambda: original))


def _metadata_names(text: str) -> tuple[str, ...]:
    """Ultralytics writes a Python dictionary from ids to names."""
    with suppress(ValueError, SyntaxError, TypeError, KeyError, MemoryError, RecursionError):
        names = ast.literal_eval(text)
        return tuple(str(names[number]) for number in range(len(names)))
    return ()


def load_detector_file(file: ModelFile) -> DetectorSource:
    require_model_file(path := file.path)
    if not is_onnx(path):
        module, notes = load_module(file)
        return replace(source_of_module(module), notes=notes)
    from physattack.models.formats.onnx_copies import converted
    from physattack.models.formats.onnx_runtime import Session, read_graph

    model = read_graph(path)
    session = Session(model, path, named=False)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    # Always one frame at a time: some converted copies are silently wrong for a larger batch.
    copies = [partial(converted, model, fold) for fold in (True, False)]
    return DetectorSource(
        session, copies, session.shape, _metadata_names(metadata.get("names", ""))
    )


def _probe(catalogue: Catalogue, size: tuple[int, int]) -> Tensor:
    """A frame with a sign in it, since on an empty one any two detectors agree."""
    face = next(iter(catalogue.faces.values()), FACES["stop"])
    sign = to_tensor(face.draw(min(size) // 4, min(size) // 4))
    frame, side = probe_images((8, 8))[-1:], sign.shape[-1]
    frame = nn.functional.interpolate(frame, size, mode="bilinear")[0]
    frame[:, side : 2 * side, side : 2 * side].lerp_(sign[:3], sign[3:])
    return frame


def _tried(network: CandidateNetwork, probe: Tensor, name: str, classes: int) -> Candidates:
    try:
        with torch.no_grad():
            boxes, scores = network(probe)
    except Exception as error:  # the user's code, or a runtime with its own error types
        raise InputError(
            f"{name}: the detector fails on a frame of {tuple(probe.shape[1:])}: "
            f"{first_line(error)} Check size, layout and head."
        ) from error
    if boxes.shape != (len(scores), 4) or scores.shape[1:] != (classes,):
        raise InputError(
            f"{name}: its head gives boxes of shape {tuple(boxes.shape)} and scores of shape "
            f"{tuple(scores.shape)}, but classes lists {classes}. Check head and classes."
        )
    if scores.isnan().any() or boxes.isnan().any():
        raise InputError(f"{name}: the model's output holds NaN.")
    if not ((scores >= 0) & (scores <= 1 + 1e-4)).all():
        raise InputError(f"{name}: its scores do not lie between 0 and 1. Check head and scale.")
    return boxes, scores


def _best_scores(scores: Tensor) -> Tensor:
    return nn.functional.pad(scores, (0, 0, 0, 1)).amax(0)


def _faithful_copy(
    makers: Sequence[Callable[[], CandidateNetwork]], probe: Tensor, expected: Tensor
) -> tuple[CandidateNetwork | None, bool, str]:
    """The first copy that differentiates and agrees, and if it has hard steps; or why none."""
    problem = "it is a scoring function"
    for make in makers:
        try:
            network, tracked = make(), probe.clone().requires_grad_()
            with torch.enable_grad(), StraightThrough() as mode:
                scores = network(tracked)[1]
                gradient = input_gradient(_best_scores(scores).sum(), tracked)
        except Exception as error:  # converters and users' code raise anything
            problem = f"no differentiable copy runs ({first_line(error)})"
            continue
        ours = scores.detach()
        if ours.shape != expected.shape:
            ours, expected = _best_scores(ours), _best_scores(expected)
        gap = float((ours - expected).abs().max()) if ours.numel() else 0.0
        if gap <= _TOLERANCE and (not len(scores) or bool(gradient.any())):
            return network, mode.steps > 0, ""
        problem = f"its differentiable copy is out by {gap:.2f} in a score, or has no gradient"
    return None, False, problem


def assemble_detector(
    source: DetectorSource,
    decode: Decode,
    catalogue: Catalogue,
    settings: DetectionSettings,
    origin: Origin,
    classifier: Reader | None = None,
    sign_labels: Sequence[int] = (),
) -> Detector:
    count, probe = len(catalogue.names), _probe(catalogue, settings.network.size)

    def network(body: Body) -> CandidateNetwork:
        return CandidateNetwork(body, decode, settings.network, count)

    original = network(source.original)
    first, again = (_tried(original, probe, origin.name, count)[1] for _ in range(2))
    repeats = first.shape == again.shape and torch.allclose(first, again, atol=1e-5)
    if not repeats or (classifier and classifier.traits.random):
        raise InputError(f"{origin.name}: a detector must give the same answer to the same frame.")
    makers = [partial(lambda make: network(make()), make) for make in source.copies]
    gradients, hard_steps, problem = _faithful_copy(makers, probe, first)
    if classifier and not classifier.has_gradients:
        gradients, problem = None, "its classifier gives none"
    notes = (
        []
        if gradients
        else [f"The model gives no gradients, since {problem}. Query attacks are used."]
    )
    traits = Traits(False, hard_steps, (*source.notes, *notes))
    return Detector(
        original, gradients, catalogue, settings, traits, origin, classifier, sign_labels
    )
