"""Sticker-hardened models against fresh stickers on held-out drives, beside their control."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from common import print_table
from sticker_cells import LIMIT_30, LIMIT_50, LIMIT_80, STOP, Cell

from physattack.data.datasets import Dataset
from physattack.data.splits import Split
from physattack.models.classifier import Classifier
from physattack.protocol.card import load_card
from physattack.protocol.schema import Patch
from physattack.stickers.sticker import Provenance


class Case(NamedTuple):
    """`split` holds the drives searched on, and `effort` multiplies the steps."""

    label: int
    area: float
    target: int | None = None
    split: Split = Split.SEARCH
    every_seed: bool = False
    effort: int = 1


CASES = {
    "stop, 5%": Case(STOP, 0.05, every_seed=True),
    "limit 30, 5%": Case(LIMIT_30, 0.05, every_seed=True),
    "limit 30, 5%, three times the steps": Case(LIMIT_30, 0.05, every_seed=True, effort=3),
    "limit 30, 5%, searched on the tuning drives": Case(LIMIT_30, 0.05, split=Split.TUNING),
    "limit 30 as 80, 5%": Case(LIMIT_30, 0.05, LIMIT_80, every_seed=True),
    "limit 30 as 50, 5%": Case(LIMIT_30, 0.05, LIMIT_50, every_seed=True),
    "stop, 10%": Case(STOP, 0.1),
    "limit 30, 10%": Case(LIMIT_30, 0.1),
}


def accuracy(model: Classifier, test: Path) -> str:
    batches = model.batches(Dataset(test).photos(model.classes))
    right = [model.score(images).argmax(1) == labels for _, images, labels in batches]
    return f"{torch.cat(right).float().mean():.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks", type=Path, help="the GTSRB training set")
    parser.add_argument("test", type=Path, help="the GTSRB test set")
    parser.add_argument("models", nargs="+", help="cards, such as harden's control.yaml")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=Patch().steps)
    options, columns = parser.parse_args(), [["", "clean accuracy", *CASES]]
    for name in options.models:
        model = load_card(name)
        column = [name, accuracy(model, options.test)]
        for case in CASES.values():
            cell = Cell(options.tracks, model, case.label, case.target, case.area)
            steps, rates, failed = case.effort * options.steps, [], []
            for seed in range(options.seeds if case.every_seed else 1):
                found = cell.search(seed, case.split).run(steps, Patch().restarts, Provenance())
                rates.append(cell.success(found.sticker, Split.HELD_OUT))
                failed += [
                    f"{check.name} (seed {seed})" for check in found.health if not check.passed
                ]
            seeds = f" ({', '.join(f'{rate:.1%}' for rate in rates)})" * (len(rates) > 1)
            column.append(f"{np.mean(rates):.1%}{seeds} {', '.join(failed)}".strip())
            print(column, flush=True)
        columns.append(column)
    print_table(list(zip(*columns, strict=True)))


if __name__ == "__main__":
    main()
