"""Building a Classifier: test the original model, then find a differentiable copy that agrees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import torch
from torch import Tensor, nn

from physattack.errors import InputError
from physattack.models.arithmetic import flushed_denormals
from physattack.models.formats.torch_modules import Unscripted
from physattack.models.interception import StraightThrough
from physattack.models.joined_outputs import joined
from physattack.models.networks import LoadedModel, Network
from physattack.models.output_choice import (
    DeclaredOutput,
    OutputChoice,
    choose_output,
    depends_on_batch,
)
from physattack.models.preprocessing.squeezing import Squeezing
from physattack.models.preprocessing.steps import Preprocessing
from physattack.models.readers.classifier import Classifier
from physattack.models.readers.copies import (
    GradientCopy,
    blaming_the_model,
    first_faithful,
    no_gradients_note,
)
from physattack.models.readers.reader import (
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
    """Return the gap between two sets of logits, as a share of their spread.

    It is taken on log-probabilities above e^-60, which a softmax output can still resolve. The
    worst fifth of the images is set aside, as rounding can flip a unit of a quantised network.
    """
    ours, theirs = (logits.log_softmax(1).clamp(min=-60) for logits in (ours, theirs))
    gaps = (ours - theirs).abs().amax(1) / (theirs.amax(1) - theirs.amin(1)).clamp(min=1e-3)
    return float(gaps.nan_to_num(nan=1.0).quantile(0.8))


@torch.no_grad()
def _run(network: nn.Module, batches: Sequence[Tensor]) -> Tensor:
    return torch.cat([network(inputs) for inputs in batches])


@dataclass(frozen=True)
class _Probed:
    """A classifier that has been run on the test images: its chosen output, and its `logits`.

    `random` says that a second run gave different logits or drew random numbers. A model that only
    seldom changes its answer may well give the same logits twice.
    """

    source: LoadedModel
    network: Network
    choice: OutputChoice
    logits: Tensor
    random: bool


def _probed(
    source: LoadedModel,
    batches: Sequence[Tensor],
    name: str,
    catalogue: Catalogue,
    card: DeclaredOutput,
) -> _Probed:
    with blaming_the_model(name, f"a batch of shape {tuple(batches[0].shape)}", "channels"):
        source, card = joined(source, batches, catalogue, card)
        choice = choose_output(source, batches, len(catalogue.names), card)
        network = source.network(choice.format)
        first, state = _run(network, batches), torch.get_rng_state()
        again = _run(network, batches)
    if first.isnan().any():
        raise InputError(f"{name}: the model's output holds NaN. Check output, scale and std.")
    drew = not torch.equal(state, torch.get_rng_state())
    random = drew or not torch.allclose(first, again, rtol=1e-5, atol=1e-5)
    return _Probed(source, network, choice, first, random)


def _gradient_copy(probed: _Probed, batches: Sequence[Tensor]) -> GradientCopy[Network]:
    """Find the fastest copy of a classifier that has gradients and gives the same logits."""
    source, output = probed.source, probed.choice.format

    def differentiated(copy: Network, inputs: Tensor) -> Tensor:
        tracked = inputs.clone().requires_grad_()
        logits: Tensor = copy(tracked)
        input_gradient(logits[:, -1].sum(), tracked)
        return logits.detach()

    def problem_of(copy: Network, mode: StraightThrough) -> str:
        logits = torch.cat([differentiated(copy, inputs) for inputs in batches])
        if isinstance(copy.body, Unscripted) and not mode.steps:
            return "its trace is slower than TorchScript itself"
        suspect = (output.one_at_a_time or source.any_batch) and not mode.steps
        if suspect and len(batches[0]) > 1 and depends_on_batch(copy, batches[0]):
            return "a batch changes the scores of its differentiable copy"
        gap = 0 if probed.random else disagreement(logits, probed.logits)
        # One step of a quantised output can be a few percent of the logits' spread.
        agrees = gap <= (0.05 if mode.steps or source.rounded else MOST_DISAGREEMENT)
        return "" if agrees else f"its differentiable copy disagrees with it by {gap:.1%}"

    # A float copy may take batches where the original cannot.
    outputs = dict.fromkeys([replace(output, one_at_a_time=False), output])
    # A random model cannot be compared with a copy, so take the last, least altered, one.
    makers = source.copies[-1:] if probed.random else source.copies
    return first_faithful(
        [partial(make, way) for way, make in product(outputs, makers)], problem_of
    )


def _faster_if_same(
    probed: _Probed, make_faster: Callable[[], Network], batches: Sequence[Tensor]
) -> Network:
    """Return a faster form of the network, unless that changes its logits beyond float noise."""
    try:
        faster = make_faster()
        same = (_run(faster, batches) - probed.logits).abs().max() < _FLOAT_NOISE
    except Exception:  # view() refuses channels last, and a graph may hold on to its batch size
        return probed.network
    return faster if same else probed.network


def probe_inputs(preprocessing: Preprocessing) -> list[Tensor]:
    """Return fixed test images as batches of the network's own input."""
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
    """Build a Classifier from a loaded model, and check it on test images.

    If a `scorer` is given, all results come from it, and `source` supplies only gradients.
    """
    if len(catalogue.names) < 2:
        raise InputError(f"{origin.name}: a classifier needs at least 2 classes.")
    inputs = probe_inputs(preprocessing)
    with torch.random.fork_rng([]), flushed_denormals():
        scored = probed = _probed(source, inputs, origin.name, catalogue, declared)
        source, original, copy = probed.source, probed.network, _gradient_copy(probed, inputs)
        notes = [*source.notes, *preprocessing.notes]
        # A hard step would magnify float noise.
        steady = not (scorer or probed.random or copy.hard_steps or source.rounded)
        if steady and source.is_module and preprocessing.layout == "nchw":
            original = _faster_if_same(probed, original.channels_last, inputs)
        # Only a batch of several images would show that a graph mixes them.
        if steady and source.any_batch and len(inputs[0]) > 1:
            freed = _faster_if_same(probed, partial(source.any_batch, original.output), inputs)
            original = original if depends_on_batch(freed, inputs[0]) else freed
        if scorer:
            scored = _probed(scorer, inputs, "scorer", catalogue, replace(declared, name=None))
            original = scored.network
            notes.append("Figures come from the card's scorer; gradients from its model file.")
    notes += scored.choice.notes
    if (limits := scored.source.input_range) and not preprocessing.lies_within(limits):
        notes.append(
            f"The card's scale, mean and std give values outside {limits[0]} to {limits[1]}, the "
            "range of the model's integer input, and those are clipped. Check those keys."
        )
    scorer_gap = None
    if scorer and not (probed.random or scored.random):
        scorer_gap = disagreement(probed.logits, scored.logits)
        if scorer_gap > MOST_SCORER_GAP:
            notes.append(
                f"The scorer and the model file disagree by {scorer_gap:.0%}, so a search follows "
                "another model than the one that is judged, and no attack's failure can count."
            )
    if copy.network is None:
        notes.append(no_gradients_note(copy.problems[-1]))
    traits = Traits(
        random=probed.random or scored.random,
        hard_steps=copy.hard_steps,
        notes=tuple(notes),
        output=scored.choice.format,
        sigmoid=scored.choice.independent,
        rounded=source.rounded,
        scorer_gap=scorer_gap,
        squeezes=bool(squeezing),
    )
    return Classifier(original, copy.network, catalogue, preprocessing, squeezing, traits, origin)
