"""Sticker-hardened models against fresh stickers on held-out drives, beside their control."""

import argparse
from pathlib import Path

import numpy as np
import torch
from common import print_table
from sticker_cells import LIMIT_30, LIMIT_80, STOP, Cell

from physattack.data.datasets import Dataset
from physattack.data.splits import Split
from physattack.models.classifier import Classifier
from physattack.protocol.card import load_card
from physattack.protocol.schema import Patch
from physattack.stickers.sticker import Provenance

# The sign, the target, the area, the drives searched on, and whether every seed is run.
CASES = {
    "stop, 5%": (STOP, None, 0.05, Split.SEARCH, True),
    "limit 30, 5%": (LIMIT_30, None, 0.05, Split.SEARCH, True),
    "limit 30 as 80, 5%": (LIMIT_30, LIMIT_80, 0.05, Split.SEARCH, False),
    "limit 30, 5%, searched on the tuning drives": (LIMIT_30, None, 0.05, Split.TUNING, False),
    "stop, 10%": (STOP, None, 0.1, Split.SEARCH, False),
    "limit 30, 10%": (LIMIT_30, None, 0.1, Split.SEARCH, False),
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
        for label, target, area, split, every_seed in CASES.values():
            cell, rates, failed = Cell(options.tracks, model, label, target, area), [], []
            for seed in range(options.seeds if every_seed else 1):
                found = cell.search(seed, split).run(options.steps, Patch().restarts, Provenance())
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
