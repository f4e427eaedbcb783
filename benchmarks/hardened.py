"""Sticker-hardened models against fresh stickers on held-out drives, beside their control."""

import argparse
from pathlib import Path

import torch
from common import print_table
from sticker_cells import Cell

from physattack.data.datasets import Dataset
from physattack.data.splits import Split
from physattack.protocol.card import load_card
from physattack.protocol.schema import Patch
from physattack.stickers.sticker import Provenance


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks", type=Path, help="the GTSRB training set")
    parser.add_argument("test", type=Path, help="the GTSRB test set")
    parser.add_argument("models", nargs="+", help="cards, such as harden's control.yaml")
    options, defaults, rows = parser.parse_args(), Patch(), []
    for name in options.models:
        model = load_card(name)
        photos = list(Dataset(options.test).photos(model.classes))
        read = model.score(torch.stack([model.prepare(photo) for photo in photos])).argmax(1)
        row = [name, f"{(read == torch.tensor([p.label for p in photos])).float().mean():.1%}"]
        for area, label in ((0.05, 14), (0.05, 1), (0.1, 14), (0.1, 1)):
            cell = Cell(options.tracks, model, label, None, area)
            found = cell.search(0).run(defaults.steps, defaults.restarts, Provenance())
            failed = [check.name for check in found.health if not check.passed]
            row.append(
                f"{cell.success(found.sticker, Split.HELD_OUT):.1%} {' '.join(failed)}".strip()
            )
            print(row, flush=True)
        rows.append(row)
    print_table(
        [["model", "clean", "stop, 5%", "limit 30, 5%", "stop, 10%", "limit 30, 10%"], *rows]
    )


if __name__ == "__main__":
    main()
