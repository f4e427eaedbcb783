"""The steps that `train`, `harden`, `guard` and `certify` share: data, cards and results."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from numpy.typing import ArrayLike

from physattack.data.files.counts import OTHER_SPLIT, FileCounts
from physattack.data.photos import Photo, photos_digest
from physattack.data.splits import Split
from physattack.data.training_data import TrainingData
from physattack.datasets.dataset import Dataset
from physattack.evidence.classes import class_changes
from physattack.evidence.rates import Grade, Groups, rate_of
from physattack.files import digest, portable_path, write_atomically, write_json
from physattack.heldout.leakage import training_overlap
from physattack.models.readers.reader import Reader
from physattack.protocol.card import SHIPPED, CardFile
from physattack.protocol.documents import read_values
from physattack.runs.storage.folder import FORMAT_VERSION
from physattack.runs.storage.life_cycle import COUNTS, Kind
from physattack.signs.class_names import NON_READINGS

CARD = "model.yaml"
_GTSRB_CREDIT = (
    "German Traffic Sign Recognition Benchmark: J. Stallkamp, M. Schlipsing, J. Salmen and "
    "C. Igel, IJCNN 2011"
)
_VIEWS = "views counted"
Record = dict[str, Any]


def require_photos(dataset: Dataset, photos: Iterable[Photo]) -> list[Photo]:
    """Return the photos as a list. If the data set gave none, raise an error that says why."""
    if not (found := list(photos)):
        raise dataset.nothing_usable()
    return found


def training_photos(
    dataset: Dataset,
    photos: Iterable[Photo],
    protected: Container[int],
    spared: Container[Split | None] = (Split.HELD_OUT,),
) -> list[Photo]:
    """Return the photos that may be trained on, and announce what became of each file.

    That leaves out the `spared` splits of the `protected` classes, and every row that the data's
    own split column marks for tuning or testing.
    """
    kept = (p for p in photos if not (p.label in protected and p.split in spared))
    if not (found := [photo for photo in kept if photo.name not in dataset.reserved]):
        raise dataset.nothing_usable("images outside the held-out split")
    dataset.announce_counts(found, OTHER_SPLIT)
    return found


def job_settings(model: Reader, photos: Sequence[Photo], **settings: object) -> Record:
    """Return the settings of a job that a later command must match to resume the job's folder."""
    inputs = {"model": model.identity, "data": photos_digest(photos)}
    cropping = digest([photo.precropped for photo in photos])
    return inputs | settings | {"code": model.origin.code_sha256, "cropping": cropping}


def training_record(
    description: str, dataset: Dataset, photos: Sequence[Photo], earlier: Reader | None, **keys: Any
) -> Record:
    """Return the `training` block of a card, for a model that `photos` trained from `earlier`."""
    trained_on = TrainingData.of(photos)
    if earlier is not None:
        trained_on = earlier.origin.trained_on | trained_on
    credit = _GTSRB_CREDIT if dataset.is_gtsrb else None
    return {"data": description, "credit": credit, **keys, **trained_on.card_keys()}


def _portable_paths(card: Record, folder: Path) -> dict[str, str]:
    """Return a model card's absolute paths by key, rewritten for a card saved in `folder`."""
    paths = {key: Path(text) for key, text in card.items() if isinstance(text, str)}
    return {
        key: str(path) if path.is_relative_to(SHIPPED.resolve()) else portable_path(path, folder)
        for key, path in paths.items()
        if path.is_absolute()
    }


def write_card(path: Path, card: Record) -> None:
    """Write a model card whose paths still hold when the project is copied or moved whole."""
    card = card | _portable_paths(card, path.parent)
    write_atomically(path, yaml.safe_dump(card, sort_keys=False, allow_unicode=True, width=100))


def derive_card(path: Path, source: CardFile, **changes: Any) -> None:
    """Write a card like `source`, with these keys changed."""
    write_card(path, yaml.safe_load(source.derived(**changes)))


def mend_card(path: Path, source: CardFile, **changes: Any) -> None:
    """Change keys of a card that was derived from `source`, and keep the user's other edits.

    Paths that are absolute or lead nowhere are set to those of `source`. The first kind would
    make a copied project use the files of the original.
    """
    card = read_values(path)
    for key, text in _portable_paths(yaml.safe_load(source.derived()), path.parent).items():
        file = Path(re.sub(r"(?<=\.py):.*", "", str(card.get(key, ""))))
        if file.is_absolute() or not (path.parent / file).exists():
            changes.setdefault(key, text)
    if card | changes != card:
        write_card(path, card | changes)


def files_record(dataset: Dataset, counts: FileCounts) -> Record:
    """Return what became of each file of a data set, for a job's result."""
    return {"files": asdict(counts), "skipped": [asdict(item) for item in dataset.skipped]}


def overlap_record(photos: Sequence[Photo], model: Reader) -> Record:
    """Count the photos that the model was trained on, and give the health check for that."""
    check = training_overlap(photos, model.origin.trained_on)
    return {
        "trained_on": len(model.origin.trained_on.among(photos)),
        "health": [asdict(check)] if check else [],
    }


def class_costs(tables: Mapping[str, pd.DataFrame], classes: Sequence[str], limit: float) -> Record:
    """Count the images of each class that each model reads correctly.

    The class that lost most from the first model to the last comes first. One that lost more than
    `limit` is marked.
    """
    correct = {
        name: {change.name: change.after for change in class_changes(table, table, classes)}
        for name, table in tables.items()
    }
    ordered = list(tables.values())
    rows = [
        {"class": change.name, "images": change.images}
        | {name: counts[change.name] for name, counts in correct.items()}
        | {"now read as": change.read_as, "fell": change.fell(limit), "in words": str(change)}
        for change in (class_changes(ordered[0], ordered[-1], classes) if ordered else ())
    ]
    measured = {*NON_READINGS, *(row["class"] for row in rows)}
    missing = [name for name in classes if name not in measured]
    return {"classes": rows, "not_measured": missing, "max_class_drop": limit}


def counted_rate(hits: ArrayLike, groups: Groups, grade: Grade = Grade.DIGITAL) -> Record:
    """Return the share of `hits` that are true, as a rate with the rows that `verify` recounts."""
    views = pd.DataFrame({"hit": np.asarray(hits, dtype=bool), "group": np.asarray(groups, object)})
    return asdict(rate_of(views["hit"], views["group"], grade)) | {_VIEWS: views}


def rates_in(value: object, path: str = "") -> Iterator[tuple[str, Record]]:
    """Yield each rate in a job's result, with its path, such as /signs/stop/found."""
    if isinstance(value, dict) and {"k", "n", "low", "high"} <= value.keys():
        yield path, value
    elif isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from rates_in(part, f"{path}/{key}")


def save_result(out: Path, kind: Kind, result: Record) -> Record:
    """Write a job's result and the views behind its rates, and return the result as written."""
    counted = [(path, rate) for path, rate in rates_in(result) if _VIEWS in rate]
    tables = [rate[_VIEWS].assign(rate=path) for path, rate in counted]
    table = pd.concat(tables) if tables else pd.DataFrame(columns=["hit", "group", "rate"])
    for _, rate in counted:
        rate.pop(_VIEWS, None)  # one rate may stand in two places
    write_atomically(out / COUNTS, table.to_parquet(index=False))
    write_json(out / kind.results[0], result := {"format_version": FORMAT_VERSION} | result)
    return result
