"""Sticker strength on held-out real drives: the default search, and ours against ART's."""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import torch
from common import print_table
from sticker_cells import LIMIT_30, LIMIT_80, STOP, ArtSettings, Cell

from physattack.data.splits import Split
from physattack.protocol.card import load_card
from physattack.stickers.plans import search_plan
from physattack.stickers.sticker import Provenance

AREAS = (0.02, 0.05, 0.1)
CENTRES = ((0.5, 0.5), (0.33, 0.5), (0.5, 0.3), (0.5, 0.7))


def best_for_art(cell: Cell, passes: int) -> ArtSettings:
    """One setting at a time, on the tuning split. These passes are not counted against it."""
    scores: dict[ArtSettings, float] = {}
    best = ArtSettings(0.03, CENTRES[0], False)
    for name, values in (("centre", CENTRES), ("learning_rate", (0.01, 0.1)), ("bright", (True,))):
        for settings in (replace(best, **{name: value}) for value in values):
            scores[settings] = cell.success(cell.art(passes // 3, 0, settings), Split.TUNING)
        best = max(scores, key=lambda settings: scores[settings])
    return best


def name_of(cell: Cell) -> list[object]:
    goal = "untargeted" if cell.target is None else "read as 80"
    return [cell.model.classes[cell.label], goal, f"{cell.area:.0%}"]


def strength(cells: list[Cell], seeds: range, steps: int | None) -> None:
    rows: list[list[object]] = [["sign", "goal", "area", "mean", "seeds"]]
    for cell in cells:
        found = [
            cell.search(seed).best(search_plan(steps=steps), Provenance()).sticker for seed in seeds
        ]
        rates = [cell.success(sticker, Split.HELD_OUT) for sticker in found]
        rows.append([*name_of(cell), f"{np.mean(rates):.1%}", ", ".join(f"{r:.1%}" for r in rates)])
        print(rows[-1], flush=True)
    print_table(rows)


def against_art(cells: list[Cell], seeds: range, passes: int) -> None:
    rows: list[list[object]] = [["sign", "goal", "area", "ours", "ART"]]
    leads = []
    for largest in cells:
        settings = best_for_art(largest, passes)
        for cell in (replace(largest, area=area) for area in AREAS):
            pairs = [(cell.ours(passes, seed), cell.art(passes, seed, settings)) for seed in seeds]
            ours, theirs = np.mean([[cell.success(s, Split.HELD_OUT) for s in p] for p in pairs], 0)
            leads.append((ours - theirs, max(ours, theirs) > 0.2))
            rows.append([*name_of(cell), f"{ours:.1%}", f"{theirs:.1%}"])
            print(rows[-1], settings, flush=True)
    print_table(rows)
    counted = [lead for lead, counts in leads if counts]
    print(f"mean lead {100 * np.mean(counted):.1f} points over {len(counted)} cells above 20%")
    print(f"least lead {100 * min(lead for lead, _ in leads):.1f} points")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["strength", "art"])
    parser.add_argument("tracks", type=Path, help="the GTSRB training set")
    parser.add_argument("--model", default="reference", help="a card")
    parser.add_argument("--passes", type=int, default=2400, help="for each side, against ART")
    parser.add_argument("--first", type=int, help="only the first N of the four signs and goals")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, help="for strength, in place of the default effort")
    options = parser.parse_args()
    print(f"{options.model}, {torch.get_num_threads()} threads")
    model = load_card(options.model)
    cells = [
        Cell(options.tracks, model, label, target, AREAS[-1])
        for label, target in product((STOP, LIMIT_30), (None, LIMIT_80))
    ][: options.first]
    if options.part == "strength":
        strength(cells, range(options.seeds), options.steps)
    else:
        against_art(cells, range(options.seeds), options.passes)


if __name__ == "__main__":
    main()
