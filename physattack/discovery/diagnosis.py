"""Is a low clean accuracy the model's own, or the card's?"""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from physattack.data.photos import Photo
from physattack.discovery.classifiers import (
    PreprocessingSearch,
    accepted_shapes,
    gives_scores,
    text_order,
)
from physattack.preprocessing.steps import ALWAYS_STATED, Preprocessing
from physattack.readers.classifier import Classifier
from physattack.readers.reader import Reader

BEYOND_SUSPICION = 0.85
_CLEAR_GAIN = 0.15


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return _shown(value[0]) if len(value) == 1 else f"[{', '.join(map(_shown, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value)


def card_values(preprocessing: Preprocessing) -> dict[str, str]:
    """As a card would write them."""
    way = preprocessing
    values = {name: getattr(way, name) for name in ALWAYS_STATED} | {"size": way.input_size}
    if way.letterbox != "none":
        values |= {"letterbox": way.letterbox, "padding": way.padding}
    if way.centre_crop:
        values["centre_crop_from"] = way.size[0] if way.shorter_side else way.size
    if way.equalisation:
        values["equalise"] = way.equalisation.method
    if way.equalisation and way.equalisation.channel != "luma":
        values["equalise_channel"] = way.equalisation.channel
    return {name: _shown(value) for name, value in values.items()}


def likely_cause(model: Reader, photos: Sequence[Photo], accuracy: float) -> str | None:
    """Why `accuracy` is implausible for this model, or None if it is not. `photos` are a sample."""
    if not isinstance(model, Classifier):  # other readers may well miss or reject most signs
        return None if accuracy else "Check its card."
    if accuracy >= BEYOND_SUSPICION:
        return None
    own = model.preprocessing

    def network(inputs: Tensor) -> Tensor:
        return model.original(inputs.to(model.device)).cpu()

    trials = PreprocessingSearch(network, photos, text_order(len(model.classes)))
    runs = partial(gives_scores, network, len(model.classes))
    if not (shapes := accepted_shapes(runs, (), own.input_size)):
        return None  # only the card's own function makes an input that the model takes
    best = trials.search(shapes)[0]
    if best.accuracy >= accuracy + _CLEAR_GAIN and best.accuracy >= 0.5:
        written, better = card_values(own), card_values(best.preprocessing)
        changes = [f"'{key}: {new}'" for key, new in better.items() if new != written.get(key)]
        changes += [f"no '{key}'" for key in written if key not in better]
        changes += ["no 'preprocess'"] * (own.preprocess is not None)
        changes += [
            "classes in the order of their numbers sorted as text (0, 1, 10, ...)"
        ] * best.as_text
        if changes:
            return f"With {' and '.join(changes)} in the card it is {best.accuracy:.0%}."
    chance = 1 / len(model.classes)
    if accuracy < chance + 0.3 * (1 - chance):
        return (
            f"No usual preprocessing does much better (at best {best.accuracy:.0%}), so check the "
            "order of classes, the size, the labels and the weights."
        )
    return None
