"""Building a Classifier: try the original, then find a copy that agrees with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product

import torch
from torch import Tensor, nn

from physattack.errors import InputError, first_line
from physattack.models.arithmetic import flushed_denormals
from physattack.models.formats.torch_modules import Unscripted
from physattack.models.interception import StraightThrough
from physattack.models.networks import LoadedModel, Network
from physattack.models.output_choice import DeclaredOutput, OutputChoice, choose_output
from physattack.preprocessing.squeezing import Squeezing
from physattack.preprocessing.steps import Preprocessing
from physattack.readers.classifier import Classifier
from physattack.readers.reader import (
    MOST_SCORER_GAP,
    Origin,
    Traits,
    images_per_pass,
    input_gradient,
    probe_images,
)
from physattack.signs.catalogue import Catalogue

_FLOAT_NOISE = 2.5e-5  # in logits: half of the least margin that counts as a success

MOST_DISAGREEMENT = 0.002
"""How far a float copy of a model may stray from it."""


def disagreement(ours: Tensor, theirs: Tensor) -> float:
    """The gap between two sets of logits, as a share of their spread.

    It is taken on log-probabilities above e^-60, which a softmax output can still resolve. The
    worst fifth of the images is set aside, as rounding can flip a unit of a quantised network.
    """
    ours, theirs = (logits.log_softmax(1).clamp(min=-60) for logits in (ours, theirs))
    gaps = (ours - theirs).abs().amax(1) / (theirs.amax(1) - theirs.amin(1)).clamp(min=1e-3)
    return float(gaps.nan_to_num(nan=1.0).quantile(0.8))


@contextmanager
def _blaming_the_model(name: str, inputs: Tensor) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except Exception as error:  # the user's code, or a runtime with its own error types
        raise InputError(
            f"{name}: the model fails on a batch of shape {tuple(inputs.shape)}: "
            f"{first_line(error)} Check size, layout and channels."
        ) from error


@torch.no_grad()
def _run(network: nn.Module, batches: Sequence[Tensor]) -> Tensor:
    return torch.cat([network(inputs) for inputs in batches])


@dataclass(frozen=True)
class _Probed:
    """A model read as `choice` says, its `logits` on the probes, and whether those are `random`."""

    network: Network
    choice: OutputChoice
    logits: Tensor
    random: bool


def _probed(
    source: LoadedModel, batches: Sequence[Tensor], name: str, classes: int, card: DeclaredOutput
) -> _Probed:
    with _blaming_the_model(name, batches[0]):
        choice = choose_output(source, batches, classes, card)
        network = source.network(choice.format)
        first, again = (_run(network, batches) for _ in range(2))
    if first.isnan().any():
        raise InputError(f"{name}: the model's output holds NaN. Check output, scale and std.")
    return _Probed(network, choice, first, not torch.allclose(first, again, rtol=1e-5, atol=1e-5))


def _differentiated(copy: nn.Module, inputs: Tensor) -> Tensor:
    """Its logits, once a gradient has been taken through them."""
    tracked = inputs.clone().requires_grad_()
    logits: Tensor = copy(tracked)
    input_gradient(logits[:, -1].sum(), tracked)
    return logits.detach()


def _first_faithful(
    source: LoadedModel, probed: _Probed, batches: Sequence[Tensor]
) -> tuple[Network | None, bool, str]:
    """The first copy that differentiates and agrees, and if it has hard steps; or why none."""
    problem, output = "it is a scoring function", probed.choice.format
    # A float copy may take batches where the original cannot.
    outputs = dict.fromkeys([replace(output, one_at_a_time=False), output])
    # A random model cannot be compared with a copy, so take the last, least altered, one.
    makers = source.copies[-1:] if probed.random else source.copies
    for own, make in product(outputs, makers):
        try:
            if (copy := make(own)) is None:
                continue
            with torch.enable_grad(), StraightThrough() as mode:
                logits = torch.cat([_differentiated(copy, inputs) for inputs in batches])
            if isinstance(copy.body, Unscripted) and not mode.steps:
                continue  # TorchScript itself is faster
            gap = 0 if probed.random else disagreement(logits, probed.logits)
            # One step of a quantised output can be a few percent of the logits' spread.
            if gap <= (0.05 if mode.steps or source.rounded else MOST_DISAGREEMENT):
                return copy, mode.steps > 0, ""
            problem = f"its differentiable copy disagrees with it by {gap:.1%}"
        except Exception as error:  # converters and users' code raise anything
            problem = f"no differentiable copy runs ({first_line(error)})"
    return None, False, problem


def _in_faster_order(original: Network, batches: Sequence[Tensor], expected: Tensor) -> Network:
    """Channels last, where the network takes that and gives the same logits but for float noise."""
    faster = original.channels_last()
    try:
        logits = _run(faster, batches)
    except Exception:  # a network that flattens with view() refuses it
        return original
    return faster if (logits - expected).abs().max() < _FLOAT_NOISE else original


def probe_inputs(preprocessing: Preprocessing) -> list[Tensor]:
    """Batches of the network's own input."""
    probes = probe_images(preprocessing.size).split(images_per_pass(preprocessing.size))
    return [preprocessing.encode(batch).contiguous() for batch in probes]


def assemble(
    source: LoadedModel,
    catalogue: Catalogue,
    preprocessing: Preprocessing,
    squeezing: Squeezing = Squeezing(),  # noqa: B008
    origin: Origin = Origin(),  # noqa: B008
    scorer: LoadedModel | None = None,
    declared: DeclaredOutput = DeclaredOutput(),  # noqa: B008
) -> Classifier:
    """With a `scorer`, every figure comes from it, and `source` gives only gradients."""
    inputs, classes = probe_inputs(preprocessing), len(catalogue.names)
    if classes < 2:
        raise InputError(f"{origin.name}: a classifier needs at least 2 classes.")
    notes = [*source.notes, *preprocessing.notes]
    with torch.random.fork_rng([]), flushed_denormals():
        scored = own = _probed(source, inputs, origin.name, classes, declared)
        copy, hard_steps, problem = _first_faithful(source, own, inputs)
        original = own.network
        # A hard step would magnify float noise.
        steady = not (scorer or own.random or hard_steps or source.rounded)
        if steady and source.is_module and preprocessing.layout == "nchw":
            original = _in_faster_order(original, inputs, own.logits)
        if scorer:
            scored = _probed(scorer, inputs, "scorer", classes, replace(declared, name=None))
            original = scored.network
            notes.append("Figures come from the card's scorer; gradients from its model file.")
    notes += scored.choice.notes
    scorer_gap = None
    if scorer and not (own.random or scored.random):
        scorer_gap = disagreement(own.logits, scored.logits)
        if scorer_gap > MOST_SCORER_GAP:
            notes.append(
                f"The scorer and the model file disagree by {scorer_gap:.0%}, so a search follows "
                "another model than the one that is judged, and no attack's failure can count."
            )
    if copy is None:
        notes.append(f"The model gives no gradients, since {problem}. Query attacks are used.")
    traits = Traits(
        random=own.random or scored.random,
        hard_steps=hard_steps,
        notes=tuple(notes),
        output=scored.choice.format,
        sigmoid=scored.choice.independent,
        rounded=source.rounded,
        scorer_gap=scorer_gap,
        squeezes=bool(squeezing),
    )
    return Classifier(original, copy, catalogue, preprocessing, squeezing, traits, origin)
