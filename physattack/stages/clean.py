"""How a model reads the test set with no attack."""

from collections.abc import Iterable

import pandas as pd
from torch import Tensor

from physattack.attacks.goals import Goal
from physattack.data.photos import Photo
from physattack.evidence.pairing import Outcome
from physattack.evidence.rates import Grade, Rate, rate_of
from physattack.models.classifier import Classifier, verdict_logits


def read_clean(
    model: Classifier, photos: Iterable[Photo], goal: Goal, bias: Tensor | float = 0.0
) -> pd.DataFrame:
    """One row per photo. `goal` says which predictions are rejected; `bias` joins the logits."""
    parts = []
    for batch, images, labels in model.batches(photos):
        logits = verdict_logits(model, images) + bias
        columns = {
            "file": [photo.name for photo in batch],
            "group": [photo.drive for photo in batch],
            "label": labels.numpy(),
            "predicted": logits.argmax(1).numpy(),
            "outcome": goal.outcomes(logits, labels),
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def accuracy(table: pd.DataFrame, grade: Grade) -> Rate:
    return rate_of(table["outcome"] == Outcome.CORRECT, table["group"], grade)
