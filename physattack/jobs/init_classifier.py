"""`init` for a classifier: find its output and its preprocessing from labelled crops."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import Tensor

from physattack.datasets.dataset import Dataset
from physattack.discovery.classifiers import (
    PreprocessingSearch,
    PreprocessingTrial,
    accepted_shapes,
    gives_scores,
    grey_input,
    nearest_to_examples,
    text_order,
    undecided,
)
from physattack.discovery.diagnosis import BEYOND_SUSPICION, card_values
from physattack.discovery.usual_preprocessing import margins
from physattack.errors import InputError
from physattack.models.networks import LoadedModel
from physattack.models.output_choice import (
    DeclaredOutput,
    OutputChoice,
    choose_output,
    fitting_outputs,
)
from physattack.preprocessing.steps import Preprocessing
from physattack.progress import Progress
from physattack.protocol.class_lists import classes_in
from physattack.readers.assembly import probe_inputs
from physattack.readers.examples import ROUNDED_TOLERANCE, TOLERANCE, Examples

PHOTOS = 600


@dataclass(frozen=True)
class FoundCard:
    """`trials` holds every way of preparing images that was tried, the chosen one first.

    `output_name` is given where the model has several outputs. `doubts` are what the data could not
    settle. `gap` is to the scores of the user's examples.
    """

    trials: list[PreprocessingTrial]
    names: Sequence[str]
    output: OutputChoice
    output_name: str | None
    doubts: list[str]
    gap: float | None = None


def _outputs_on(source: LoadedModel, way: Preprocessing) -> dict[str, Tensor]:
    try:
        return source.probed(grey_input(way))[1]
    except Exception:  # a wrong shape makes users' code and runtimes raise anything
        return {}


def _class_names(
    outputs: dict[str, Tensor], dataset: Dataset, classes: Sequence[str] | None
) -> dict[str, Sequence[str]]:
    """Each output that could be the class scores, with the classes that it would have."""
    widths = {name: scores.shape[1] for name, scores in outputs.items()}
    if classes:
        if not (fitting := fitting_outputs(outputs, len(classes))):
            found = " or ".join(map(str, widths.values()))
            raise InputError(f"the model has {found} outputs; --classes names {len(classes)}.")
        return dict.fromkeys(fitting, classes)
    named: dict[str, Sequence[str]] = {}
    refusals = []
    for name, width in widths.items():
        try:
            named[name] = classes_in(dataset, max(2, width))
        except InputError as refusal:
            refusals.append(refusal)
    if not named:
        raise refusals[0]
    return named


def _require_both_classes(dataset: Dataset, named: Sequence[str]) -> None:
    """With images of one class alone, a way that always gives that class would look perfect."""
    needed = (
        f"the model gives one score, which is read as '{named[1]}' against '{named[0]}', so crops "
        "of those two classes are needed, such as a folder for each."
    )
    try:
        labels = set(map(dataset.labeller(named), (entry.label for entry in dataset.entries)))
    except InputError as refusal:
        raise InputError(f"{needed} {refusal}") from refusal
    if missing := [name for label, name in enumerate(named) if label not in labels]:
        raise InputError(f"{needed} {dataset.path} has no '{missing[0]}'.")


def _differences(ways: Sequence[Preprocessing]) -> str:
    values = [card_values(way) for way in ways]
    keys = dict.fromkeys(key for own in values for key in own)
    return ", ".join(key for key in keys if len({own.get(key) for own in values}) > 1)


def _doubts_from_labels(trials: Sequence[PreprocessingTrial]) -> list[str]:
    best, tied, doubts = trials[0], undecided(trials), []
    if len(tied) > 1:
        doubts.append(
            f"These {best.count} images cannot decide among {len(tied)} ways, which differ in "
            f"{_differences([trial.preprocessing for trial in tied])}. Check those against your "
            "pipeline, or prove the card with --examples."
        )
    if best.accuracy < BEYOND_SUSPICION:
        doubts.append(
            f"If the model usually reads more than {best.accuracy:.0%} of such images, a step of "
            "its preprocessing is missing. A card can name any function as 'preprocess'."
        )
    return doubts


def _proved_way(
    gaps: dict[Preprocessing, float], examples: Examples, allowed: float
) -> tuple[Preprocessing, list[str]]:
    """The nearest way, and a doubt if the examples fit other input values about as well."""
    best, gap = next(iter(gaps.items()))
    if gap > allowed:
        nearest = ", ".join(f"{key}: {value}" for key, value in card_values(best).items())
        raise InputError(
            f"no usual preprocessing gives the scores in {examples.path}. The nearest ({nearest}) "
            f"is out by {gap:.1%} of their spread. Run init without --examples, write your "
            "pipeline's own steps into the card, and add 'examples:' there to prove it."
        )
    close = [way for way, own in gaps.items() if own <= min(TOLERANCE, 2 * gap + 0.001)]
    tied = [way for way in close if way.fitting_only() == best.fitting_only()]
    doubt = (
        f"The examples cannot decide among {len(tied)} ways, which differ in {_differences(tied)}. "
        "Give logits, more digits, or images that the model is less sure of."
    )
    return best, [doubt] * (len(tied) > 1)


def _for_output(
    source: LoadedModel,
    shapes: Sequence[Preprocessing],
    name: str,
    named: Sequence[str],
    in_given_order: bool,
    dataset: Dataset,
    examples: Examples | None,
    progress: Progress,
) -> FoundCard:
    choice = choose_output(source, probe_inputs(shapes[0]), len(named), DeclaredOutput(name=name))
    network = source.network(choice.format)
    shapes = list(filter(partial(gives_scores, network, len(named)), shapes))
    if not (photos := [photo.crop(0.3) for photo in dataset.photos(named)]):
        raise dataset.nothing_usable()
    search = PreprocessingSearch(
        network, photos, None if in_given_order else text_order(len(named))
    )
    if examples:
        gaps = nearest_to_examples(network, shapes, examples, choice.independent)
        way, doubts = _proved_way(
            gaps, examples, ROUNDED_TOLERANCE if source.rounded else TOLERANCE
        )
        trials, gap = search.refined(search.score(way), margins(way)), gaps[way]
    else:
        trials, gap = search.search(shapes, progress), None
        doubts = _doubts_from_labels(trials)
    if trials[0].as_text:
        named = [named[int(number)] for number in sorted(map(str, range(len(named))))]
    if all(photo.box is None for photo in photos):
        trials = [t for t in trials if t.preprocessing.margin == trials[0].preprocessing.margin]
    return FoundCard(trials, named, choice, name, doubts, gap)


def find_card(
    source: LoadedModel,
    dataset: Dataset,
    classes: Sequence[str] | None,
    size: int | None,
    examples: Examples | None,
    progress: Progress,
) -> FoundCard:
    """Of several outputs that could be the class scores, the most accurate is taken."""
    given = (size, size) if size else None
    shapes = accepted_shapes(lambda way: bool(_outputs_on(source, way)), source.shape, given)
    if not shapes:
        raise InputError("the model runs on no image of a usual size and layout. Give its --size.")
    outputs = _outputs_on(source, shapes[0])
    candidates = _class_names(outputs, dataset, classes)
    # Drawn from the whole set: class folders come one class after another.
    picks = np.random.default_rng(0).permutation(len(dataset.entries))[:PHOTOS]
    dataset.entries = [dataset.entries[pick] for pick in picks]
    found, refusals = [], []
    for name, named in candidates.items():
        try:
            if outputs[name].shape[1] == 1:
                _require_both_classes(dataset, named)
            found.append(
                _for_output(source, shapes, name, named, bool(classes), dataset, examples, progress)
            )
        except InputError as refusal:
            refusals.append(refusal)
    if not found:
        raise refusals[0]
    dataset.announce_counts()
    best = max(found, key=lambda card: card.trials[0].accuracy)
    return best if len(outputs) > 1 else replace(best, output_name=None)
