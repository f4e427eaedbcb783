"""A few images with the scores that the user's own pipeline gives them: the proof of a card."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from physattack.data.codecs.images import read_image
from physattack.data.files.tables import Row, parse_table
from physattack.data.files.text import read_limited
from physattack.data.photos import Photo
from physattack.errors import InputError
from physattack.models.output_choice import format_of_values
from physattack.readers.reader import Reader, verdict_logits

MAX_EXAMPLES, _MAX_BYTES = 64, 2**24
TOLERANCE, ROUNDED_TOLERANCE = 0.02, 0.06
"""Shares of the scores' spread. Two libraries' resizes round a pixel apart, which gives 1% or less.
A quantised model magnifies that to a step of its own."""
_LEAST_SPREAD = 5.0
_COARSE_STEPS = 10


@dataclass(frozen=True)
class Examples:
    """`scores` (N, K) are as the pipeline gave them for the `photos`: logits or probabilities."""

    path: Path
    photos: Sequence[Photo]
    scores: Tensor

    def gaps(self, logits: Tensor, sigmoid: bool = False) -> Tensor:
        """(N): how far `logits` are from the scores, as a share of those scores' spread."""
        scores = self.scores
        if scores.shape[1] != logits.shape[1] and (scores.shape[1], logits.shape[1]) != (1, 2):
            raise InputError(
                f"{self.path} has {scores.shape[1]} scores for each image, and the model "
                f"{logits.shape[1]}. Give just the file and the model's scores, in their order."
            )
        bounded = bool(((scores >= 0) & (scores <= 1)).all())
        given = format_of_values(scores, "sigmoid" if sigmoid and bounded else None)[0]
        theirs, ours = given.logits_of(scores), logits
        if given.kind in ("logits", "log_probabilities"):
            theirs, ours = theirs.log_softmax(1), ours.log_softmax(1)
        else:
            # Probabilities that were rounded, or that saturated, say nothing beyond that limit.
            shares = (scores - given.zero) / (given.one - given.zero)
            least = shares[shares > 0].min() if shares.any() else 1.0
            floor = min(0.1, _COARSE_STEPS * float(least)) if (shares == 0).any() else 1e-30
            if given.kind == "sigmoid":
                low, high = (torch.tensor(p).logit() for p in (floor, 1 - max(floor, 1e-3)))
                theirs, ours = theirs.clamp(low, high), ours.clamp(low, high)
            else:
                low = torch.tensor(floor).log()
                theirs, ours = (own.log_softmax(1).clamp(min=low) for own in (theirs, ours))
        spread = (theirs.amax(1) - theirs.amin(1)).clamp(min=_LEAST_SPREAD)
        return ((ours - theirs).abs().amax(1) / spread).nan_to_num(nan=torch.inf)


def read_examples(path: Path) -> Examples:
    """A CSV file: a `file` column, and then one column for each of the model's scores."""
    columns = {"file": ("filename", "path", "image")}
    table = parse_table(read_limited(path, _MAX_BYTES), str(path), columns, ["file"])
    places = range(table.columns["file"] + 1, len(table.header))
    headings = {f"{table.header[place]} ({place + 1})": place for place in places}
    headings = {heading: place for heading, place in headings.items() if table.header[place]}
    if not 1 <= len(body := list(table.body())) <= MAX_EXAMPLES or not headings:
        raise InputError(f"{path}: expected 1 to {MAX_EXAMPLES} rows, each a file and its scores.")
    photos, scores = [], []
    for line, cells in body:
        row = Row(str(path), line, {h: cells[i] for h, i in headings.items() if i < len(cells)})
        if None in (values := [row.number(heading) for heading in headings]):
            raise row.error("a score is missing.")
        name = table.row(line, cells).text("file")
        photos.append(Photo(name, read_image(path.parent / name.replace("\\", "/")), 0))
        scores.append(values)
    return Examples(path, photos, torch.tensor(scores))


def prove(model: Reader, examples: Examples) -> str:
    """Refuse a model that does not give the examples' scores. Returns a note on the match."""
    images = torch.stack([model.prepare(photo) for photo in examples.photos])
    gaps = examples.gaps(verdict_logits(model, images), model.traits.sigmoid)
    coarse = model.traits.hard_steps or model.traits.rounded
    allowed, worst = ROUNDED_TOLERANCE if coarse else TOLERANCE, int(gaps.argmax())
    if gaps.mean() > allowed:
        raise InputError(
            f"{model.origin.name} does not give the scores in {examples.path}. They differ by "
            f"{gaps.mean():.1%} of their spread, and {allowed:.0%} is allowed. The worst image is "
            f"{examples.photos[worst].name}. Check the card's preprocessing against your pipeline."
        )
    return (
        f"The card gives the scores of {len(gaps)} examples from the real pipeline, to "
        f"{gaps.mean():.1%} of their spread."
    )
