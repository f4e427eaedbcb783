"""Building a Classifier: try the original, then find a copy that agrees with it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from physattack.data.images import on_grid
from physattack.errors import InputError, first_line
from physattack.models.classifier import Classifier, Origin, Traits, input_gradient
from physattack.models.interception import StraightThrough
from physattack.models.networks import Network, Output, ScoringFunction, faster_copy, private_copy
from physattack.models.preprocessing import Preprocessing
from physattack.models.squeezing import Squeezing

_PROBES = 13  # an odd batch, which shows up a graph that hard-codes its batch size


@dataclass(frozen=True)
class LoadedModel:
    """A loaded model: the `original`, and ways to make a differentiable copy, fastest first.

    `shape` is its input's, as far as the file says. `softmax` marks one that was taken off its end.
    """

    original: nn.Module
    copies: Sequence[Callable[[], nn.Module | None]] = ()
    shape: tuple[int | None, ...] = ()
    softmax: bool = False


def from_module(module: nn.Module, output: Output, batch: int | None = None) -> LoadedModel:
    own = private_copy(module)
    original = Network(own, output, batch)

    def folded() -> nn.Module | None:
        faster = faster_copy(own)
        return Network(faster, output, batch) if faster is not None else None

    return LoadedModel(original, (folded, lambda: original))


def from_callable(model: Callable[[Any], Any], output: Output) -> LoadedModel:
    """A module gives gradients too; a plain function only scores."""
    if isinstance(model, nn.Module):
        return from_module(model, output)
    return LoadedModel(Network(ScoringFunction(model), output))


def probe_images(size: tuple[int, int]) -> Tensor:
    """Fixed smooth colour fields with some texture, of varied brightness."""
    generator = torch.Generator().manual_seed(0)
    fields = F.interpolate(torch.rand(_PROBES, 3, 5, 5, generator=generator), size, mode="bicubic")
    texture = 0.05 * torch.randn(fields.shape, generator=generator)
    return on_grid((fields + texture) * torch.linspace(0.3, 1, _PROBES).view(-1, 1, 1, 1))


def disagreement(ours: Tensor, theirs: Tensor) -> float:
    """The gap between two sets of logits, as a share of their spread.

    It is taken on log-probabilities above e^-60, which a softmax output can still resolve. The
    worst fifth of the images is set aside, as rounding can flip a unit of a quantised network.
    """
    ours, theirs = (logits.log_softmax(1).clamp(min=-60) for logits in (ours, theirs))
    gaps = (ours - theirs).abs().amax(1) / (theirs.amax(1) - theirs.amin(1)).clamp(min=1e-3)
    return float(gaps.nan_to_num(nan=1.0).quantile(0.8))


def _run(network: nn.Module, inputs: Tensor, name: str, classes: int) -> Tensor:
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


def _first_faithful(
    makers: Iterable[Callable[[], nn.Module | None]], inputs: Tensor, expected: Tensor | None
) -> tuple[nn.Module | None, bool, str]:
    """The first copy that differentiates and agrees, and if it has hard steps; or why none."""
    problem = "it is a scoring function"
    for make in makers:
        try:
            if (copy := make()) is None:
                continue
            tracked = inputs.clone().requires_grad_()
            with torch.enable_grad(), StraightThrough() as mode:
                logits = copy(tracked)
                input_gradient(logits[:, 0].sum(), tracked)
            # One step of a quantised output can be a few percent of the logits' spread.
            gap = 0 if expected is None else disagreement(logits.detach(), expected)
            if gap <= (0.05 if mode.steps else 0.002):
                return copy, mode.steps > 0, ""
            problem = f"its differentiable copy disagrees with it by {gap:.1%}"
        except Exception as error:  # converters and users' code raise anything
            problem = f"no differentiable copy runs ({first_line(error)})"
    return None, False, problem


def looks_like_probabilities(scores: Tensor) -> bool:
    return bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-3).all())


def assemble(
    source: LoadedModel,
    classes: Sequence[str],
    preprocessing: Preprocessing,
    squeezing: Squeezing = Squeezing(),  # noqa: B008
    origin: Origin = Origin(),  # noqa: B008
    scorer: LoadedModel | None = None,
) -> Classifier:
    """With a `scorer`, every figure comes from it, and `source` gives only gradients."""
    inputs = preprocessing.encode(probe_images(preprocessing.size)).contiguous()
    original, notes = source.original, []
    with torch.random.fork_rng([]):
        first, again = (_run(original, inputs, origin.name, len(classes)) for _ in range(2))
        random = not torch.allclose(first, again, rtol=1e-5, atol=1e-5)
        # A random model cannot be compared with a copy, so take the last, least altered, one.
        makers = source.copies[-1:] if random else source.copies
        copy, hard_steps, problem = _first_faithful(makers, inputs, None if random else first)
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
    return Classifier(original, copy, classes, preprocessing, squeezing, traits, origin)
