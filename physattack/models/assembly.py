"""Building a Classifier: try the original, then find a copy that agrees with it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from physattack.data.images import on_grid
from physattack.errors import InputError, first_line
from physattack.models.arithmetic import flushed_denormals
from physattack.models.classifier import (
    Classifier,
    Origin,
    Traits,
    images_per_pass,
    input_gradient,
)
from physattack.models.interception import StraightThrough
from physattack.models.networks import Network, Output, ScoringFunction, faster_copy, private_copy
from physattack.models.preprocessing import Preprocessing
from physattack.models.squeezing import Squeezing
from physattack.signs.catalogue import Catalogue

_PROBES = 13  # an odd batch, which shows up a graph that hard-codes its batch size
_FLOAT_NOISE = 2.5e-5  # in logits: half of the least margin that counts as a success
_LARGE_PROBES = 5  # for a model so large that it takes one image at a time


@dataclass(frozen=True)
class LoadedModel:
    """A loaded model: the `original`, and ways to make a differentiable copy, fastest first.

    `shape` is its input's, as far as the file says. `softmax` marks one that was taken off its end.
    `is_module` marks a PyTorch module of the user's.
    """

    original: nn.Module
    copies: Sequence[Callable[[], nn.Module | None]] = ()
    shape: tuple[int | None, ...] = ()
    softmax: bool = False
    is_module: bool = False


def from_module(module: nn.Module, output: Output) -> LoadedModel:
    own = private_copy(module)
    original = Network(own, output)

    def folded() -> nn.Module | None:
        faster = faster_copy(own)
        return Network(faster, output) if faster is not None else None

    return LoadedModel(original, (folded, lambda: original), is_module=True)


def from_callable(model: Callable[[Any], Any], output: Output) -> LoadedModel:
    """A module gives gradients too; a plain function only scores."""
    if isinstance(model, nn.Module):
        return from_module(model, output)
    return LoadedModel(Network(ScoringFunction(model), output))


def probe_images(size: tuple[int, int]) -> Tensor:
    """Fixed smooth colour fields with some texture, of varied brightness."""
    generator = torch.Generator().manual_seed(0)
    count = _PROBES if images_per_pass(size) > 1 else _LARGE_PROBES
    fields = F.interpolate(torch.rand(count, 3, 5, 5, generator=generator), size, mode="bicubic")
    texture = 0.05 * torch.randn(fields.shape, generator=generator)
    return on_grid((fields + texture) * torch.linspace(0.3, 1, count).view(-1, 1, 1, 1))


def disagreement(ours: Tensor, theirs: Tensor) -> float:
    """The gap between two sets of logits, as a share of their spread.

    It is taken on log-probabilities above e^-60, which a softmax output can still resolve. The
    worst fifth of the images is set aside, as rounding can flip a unit of a quantised network.
    """
    ours, theirs = (logits.log_softmax(1).clamp(min=-60) for logits in (ours, theirs))
    gaps = (ours - theirs).abs().amax(1) / (theirs.amax(1) - theirs.amin(1)).clamp(min=1e-3)
    return float(gaps.nan_to_num(nan=1.0).quantile(0.8))


def _run_batch(network: nn.Module, inputs: Tensor, name: str, classes: int) -> Tensor:
    try:
        with torch.no_grad():
            logits: Tensor = network(inputs)
    except InputError:
        raise
    except Exception as error:  # the user's code, or a runtime with its own error types
        raise InputError(
            f"{name}: the model fails on a batch of shape {tuple(inputs.shape)}: "
            f"{first_line(error)} Check size, layout and channels."
        ) from error
    if logits.shape != (len(inputs), classes):
        raise InputError(
            f"{name}: the model gives {logits.shape[-1]} scores per image, "
            f"but classes lists {classes}."
        )
    if logits.isnan().any():
        raise InputError(f"{name}: the model's output holds NaN. Check output, scale and std.")
    return logits


def _run(network: nn.Module, batches: Sequence[Tensor], name: str, classes: int) -> Tensor:
    return torch.cat([_run_batch(network, inputs, name, classes) for inputs in batches])


def _differentiated(copy: nn.Module, inputs: Tensor) -> Tensor:
    """Its logits, once a gradient has been taken through them."""
    tracked = inputs.clone().requires_grad_()
    logits: Tensor = copy(tracked)
    input_gradient(logits[:, 0].sum(), tracked)
    return logits.detach()


def _first_faithful(
    makers: Iterable[Callable[[], nn.Module | None]],
    batches: Sequence[Tensor],
    expected: Tensor | None,
) -> tuple[nn.Module | None, bool, str]:
    """The first copy that differentiates and agrees, and if it has hard steps; or why none."""
    problem = "it is a scoring function"
    for make in makers:
        try:
            if (copy := make()) is None:
                continue
            with torch.enable_grad(), StraightThrough() as mode:
                logits = torch.cat([_differentiated(copy, inputs) for inputs in batches])
            # One step of a quantised output can be a few percent of the logits' spread.
            gap = 0 if expected is None else disagreement(logits, expected)
            if gap <= (0.05 if mode.steps else 0.002):
                return copy, mode.steps > 0, ""
            problem = f"its differentiable copy disagrees with it by {gap:.1%}"
        except Exception as error:  # converters and users' code raise anything
            problem = f"no differentiable copy runs ({first_line(error)})"
    return None, False, problem


def _in_faster_order(original: nn.Module, batches: Sequence[Tensor], expected: Tensor) -> nn.Module:
    """Channels last, where the network takes that and gives the same logits but for float noise."""
    if not isinstance(original, Network):
        return original
    faster = original.channels_last()
    try:
        logits = _run(faster, batches, "", expected.shape[1])
    except InputError:  # a network that flattens with view() refuses it
        return original
    return faster if (logits - expected).abs().max() < _FLOAT_NOISE else original


def looks_like_probabilities(scores: Tensor) -> bool:
    return bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-3).all())


def assemble(
    source: LoadedModel,
    catalogue: Catalogue,
    preprocessing: Preprocessing,
    squeezing: Squeezing = Squeezing(),  # noqa: B008
    origin: Origin = Origin(),  # noqa: B008
    scorer: LoadedModel | None = None,
) -> Classifier:
    """With a `scorer`, every figure comes from it, and `source` gives only gradients."""
    probes = probe_images(preprocessing.size).split(images_per_pass(preprocessing.size))
    inputs = [preprocessing.encode(batch).contiguous() for batch in probes]
    classes = catalogue.names
    original, notes = source.original, []
    with torch.random.fork_rng([]), flushed_denormals():
        first, again = (_run(original, inputs, origin.name, len(classes)) for _ in range(2))
        random = not torch.allclose(first, again, rtol=1e-5, atol=1e-5)
        # A random model cannot be compared with a copy, so take the last, least altered, one.
        makers = source.copies[-1:] if random else source.copies
        copy, hard_steps, problem = _first_faithful(makers, inputs, None if random else first)
        steady = not (scorer or random or hard_steps)  # a hard step would magnify float noise
        if steady and source.is_module and preprocessing.layout == "nchw":
            original = _in_faster_order(original, inputs, first)
        if scorer:
            original = scorer.original
            first, again = (_run(original, inputs, "scorer", len(classes)) for _ in range(2))
            random = random or not torch.allclose(first, again, rtol=1e-5, atol=1e-5)
            notes.append("Figures come from the card's scorer; gradients from its model file.")
    if looks_like_probabilities(first):
        # Read as logits these would give confidences near 1/classes, and weak gradients.
        for network in (original, copy):
            if isinstance(network, Network) and network.output == "logits":
                network.output = "probabilities"
        notes.append("The model's outputs sum to 1, so they are read as probabilities.")
    if copy is None:
        notes.append(f"The model gives no gradients, since {problem}. Query attacks are used.")
    traits = Traits(random, hard_steps, tuple(notes))
    return Classifier(original, copy, catalogue, preprocessing, squeezing, traits, origin)
