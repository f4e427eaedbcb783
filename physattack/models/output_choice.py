"""Finding which of a model's outputs holds the class scores, and what kind of scores they are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from physattack.errors import InputError
from physattack.models.interception import recorded_activations
from physattack.models.networks import LoadedModel, Network
from physattack.models.outputs import Output, OutputFormat

_ALONE_PROBES = 4
_FADING = 0.95
"""How far a test image is faded towards black, and towards white."""
_BATCH_NOISE = 1e-4
"""As a share of the largest logit. Float sums in another order differ by a hundredth of this."""
_SIGMOID_OFF = 0.02
"""A sigmoid head gives less than this to some class. Small logits that stay above it need not."""
_RANGES = {torch.uint8: (0.0, 255.0), torch.int8: (-128.0, 127.0)}
_ACTIVATIONS = {
    "probabilities": "softmax",
    "sigmoid": "sigmoid",
    "log_probabilities": "log-softmax",
}


@dataclass(frozen=True)
class SecondOutput:
    """A second head, which chooses among `classes` when the first reads its class `refines`."""

    name: str
    refines: int
    classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class DeclaredOutput:
    """The name and kind of a classifier's output, as its model card states them, or else None."""

    kind: Output | None = None
    name: str | None = None
    second: SecondOutput | None = None


@dataclass(frozen=True)
class OutputChoice:
    """The output that was chosen as the class scores, and its format.

    `reason` says why the scores are taken to be of their kind, and `remarks` holds other findings.
    With `independent` scores, each class has its own sigmoid.
    """

    format: OutputFormat
    reason: str
    independent: bool
    remarks: tuple[str, ...] = ()

    @property
    def notes(self) -> tuple[str, ...]:
        """Notes on the output format for the report. Plain logits need none."""
        if self.format.kind == "logits":
            return self.remarks
        return (f"The scores are {self.format.kind_in_words}, since {self.reason}.", *self.remarks)


def _listed(outputs: Mapping[str, Tensor]) -> str:
    return ", ".join(f"'{name}' ({scores.shape[1]})" for name, scores in outputs.items())


def fitting_outputs(outputs: Mapping[str, Tensor], classes: int) -> list[str]:
    """List the outputs that have one score per class, or else a single score for two classes."""
    fitting = [name for name, scores in outputs.items() if scores.shape[1] == classes]
    return fitting or [n for n, scores in outputs.items() if (scores.shape[1], classes) == (1, 2)]


def same_scores(one: Tensor, other: Tensor) -> bool:
    """Return whether two outputs rank the classes alike, as logits and their softmax do."""
    if one.shape[1] == 1:
        one, other = one.T, other.T
    order = one.float().argsort(dim=1, stable=True)
    return bool((other.float().gather(1, order).diff(dim=1) >= 0).all())


def _chosen_name(
    outputs: Mapping[str, Tensor], classes: int, wanted: str | None
) -> tuple[str, str]:
    """Return the name of the output with the class scores, and a note if there are others."""
    if wanted is not None and wanted not in outputs:
        raise InputError(f"output_name is '{wanted}', but the outputs are {_listed(outputs)}.")
    candidates = outputs if wanted is None else {wanted: outputs[wanted]}
    if not (fitting := fitting_outputs(candidates, classes)):
        widths = " or ".join(str(scores.shape[1]) for scores in candidates.values()) or "no"
        raise InputError(f"the model gives {widths} scores per image, but classes lists {classes}.")
    name, notes = "logits" if "logits" in fitting else fitting[0], []
    if len(candidates) > 1:
        notes = [f"The model's outputs are {_listed(outputs)}. The scores are taken from '{name}'."]
    if rivals := [other for other in fitting if not same_scores(outputs[name], outputs[other])]:
        notes.append(f"If your pipeline reads '{rivals[0]}', give that as output_name in the card.")
    if heads := {n: s for n, s in outputs.items() if s.shape[1] != outputs[name].shape[1]}:
        notes.append(
            f"Not tested: the output {_listed(heads)}, so an error there counts as a right "
            "reading. If that is a second head, such as a limit's value, join it with the card's "
            "second_output."
        )
    return name, " ".join(notes)


def _sums_to_one(shares: Tensor) -> bool:
    """Return whether each row could be probabilities, allowing for rounding to 8 bits."""
    on_grid = any(((shares * top).round() - shares * top).abs().max() < 0.13 for top in (255, 256))
    slack = 0.02 + on_grid * min(0.25, shares.shape[1] / 512)
    return bool((shares >= 0).all() and ((shares.sum(1) - 1).abs() <= slack).all())


def format_of_values(scores: Tensor, declared: Output | None = None) -> tuple[OutputFormat, str]:
    """Decide what kind of scores (N, K) are from their values alone, and say why."""
    zero, one = _RANGES.get(scores.dtype, (0.0, 1.0))
    values, single = scores.double(), scores.shape[1] == 1
    for low, high in dict.fromkeys([(zero, one), (0.0, 100.0), (0.0, 255.0)]):
        if not single and declared != "sigmoid" and _sums_to_one((values - low) / (high - low)):
            return OutputFormat("probabilities", zero=low, one=high), f"they sum to {high - low:g}"
    if declared not in (None, "logits"):
        return OutputFormat(declared, zero=zero, one=one), "the card says so"
    if not single and (values.logsumexp(1).abs() < 0.02).all():
        return OutputFormat("log_probabilities"), "their exponentials sum to 1"
    bounded = scores.is_floating_point() and bool(((values >= 0) & (values <= 1)).all())
    if bounded and declared is None and (single or values.min() < _SIGMOID_OFF):
        return OutputFormat("sigmoid"), "they lie between 0 and 1, and do not sum to 1"
    return OutputFormat(), "no softmax or sigmoid shows in the model or in their values"


def _doubt(scores: Tensor) -> str:
    """Return a warning if scores that are read as logits may be something else."""
    if not scores.is_floating_point():
        return (
            "The scores are whole numbers with no scale, and are read as logits. The predicted "
            "class is right, but no confidence is."
        )
    if ((scores >= 0) & (scores <= 1)).all():
        return (
            "The scores all lie between 0 and 1, and are read as logits. If they come from a "
            "sigmoid, write 'output: sigmoid' in the card."
        )
    return ""


def _intercepted(network: Network, inputs: Tensor, name: str) -> OutputFormat | None:
    """Find the softmax or sigmoid that produces the output `name`, ignoring its scale and type.

    Return the format that reads the logits from that activation's input, or None if none matches.
    """
    with recorded_activations() as activations:
        scores = network.outputs(inputs[:1])[name][0]
    zero_based = scores.double() + 128 * (scores.dtype == torch.int8)
    for place, activation in reversed(list(enumerate(activations))):
        if activation.result.numel() != len(scores) * network.smallest_batch:
            continue
        result = activation.result.flatten()[: len(scores)].double()
        if any((zero_based / top - result).abs().max() < 0.01 for top in (1, 100, 255)):
            return OutputFormat(activation.kind, intercepted=place)
    return None


def _kind(
    source: LoadedModel, network: Network, inputs: Tensor, name: str, scores: Tensor,
    declared: Output | None,
) -> tuple[OutputFormat, str]:  # fmt: skip
    found = OutputFormat(source.cut[name], cut=True) if name in source.cut else None
    could_be_squashed = not scores.is_floating_point() or bool((scores >= 0).all())
    if found is None and source.is_torch and could_be_squashed:
        found = _intercepted(network, inputs, name)
    if found:
        return found, f"the model ends in a {_ACTIVATIONS[found.kind]}"
    return format_of_values(scores, declared)


def depends_on_batch(network: Network, probes: Tensor) -> bool:
    """Return whether an image's scores depend on its batch, as with dynamic quantisation.

    The batch has a very dark and a very light image, since a model may branch on brightness.
    """
    extremes = torch.stack([probes[-1].lerp(level, _FADING) for level in probes.aminmax()])
    batch = torch.cat([extremes, probes[:: max(1, len(probes) // _ALONE_PROBES)]])
    alone = network.with_output(replace(network.output, one_at_a_time=True))
    first, again = (alone(batch) for _ in range(2))
    try:
        gap = (network(batch) - first).abs().max()
    except Exception:  # the user's code, or a runtime with its own error types
        return True
    repeats = torch.allclose(first, again, rtol=1e-5, atol=1e-5)
    return bool(repeats and gap > _BATCH_NOISE * first.abs().max())


@torch.no_grad()
def choose_output(
    source: LoadedModel, probes: Sequence[Tensor], classes: int, declared: DeclaredOutput
) -> OutputChoice:
    """Find which output holds the scores, and their kind. `probes` are batches of encoded input."""
    inputs = torch.cat(list(probes))
    network, outputs = source.probed(inputs)
    name, which = _chosen_name(outputs, classes, declared.name)
    found, reason = _kind(source, network, inputs, name, outputs[name], declared.kind)
    found = replace(found, name=name, least_images=network.output.least_images)
    notes = [which]
    if found.kind == "logits":
        notes.append(_doubt(outputs[name]))
    if outputs[name].shape[1] == 1:
        notes.append("The model gives one score, which is taken as that of the second class.")
    if len(probes[0]) > 1 and depends_on_batch(source.network(found), probes[0]):
        found = replace(found, one_at_a_time=True)
        notes.append("A batch changes the model's scores, so each image is scored on its own.")
    independent = found.kind == "sigmoid" and outputs[name].shape[1] > 1
    return OutputChoice(found, reason, independent, tuple(filter(None, notes)))
