"""How often the 95% intervals cover the truth, and how wide they are beside one trial per drive."""

import argparse
from itertools import product

import numpy as np
from common import print_table

from physattack.evidence.rates import clopper_pearson, effective_trials

FRAMES = 30
RATES = (0.02, 0.05, 0.1, 0.3, 0.5, 0.7, 0.9, 0.95, 0.98)


def chances(
    truth: float, kind: float | str, shape: tuple[int, int], random: np.random.Generator
) -> np.ndarray:
    """Each drive's own rate. `kind` is the correlation within a drive, or a mixture.

    `shape` is the number of trials and that of drives.
    """
    if isinstance(kind, float):
        return random.beta(truth * (1 / kind - 1), (1 - truth) * (1 / kind - 1), shape)
    # A few drives go wholly the other way: all, or half, of the rarer outcome comes from them.
    rarer = min(truth, 1 - truth)
    share = rarer if kind == "all or nothing" else rarer / 2
    own = np.where(random.random(shape) < share, 1, (rarer - share) / (1 - share))
    return own if truth < 0.5 else 1 - own


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    random, rows = np.random.default_rng(0), []
    for drives, kind in product(
        (6, 30), (0.01, 0.1, 0.5, 0.9, "all or nothing", "rare whole drives")
    ):
        coverage, widths = [], []
        for truth in RATES:
            hits, sizes = (
                random.binomial(FRAMES, chances(truth, kind, (trials, drives), random)),
                np.full(drives, FRAMES),
            )
            shares = hits.mean(1) / FRAMES
            ours = np.array(
                [
                    clopper_pearson(p, effective_trials(h, sizes))
                    for p, h in zip(shares, hits, strict=True)
                ]
            )
            coverage.append(((ours[:, 0] <= truth) & (truth <= ours[:, 1])).mean())
            if 0.3 <= truth <= 0.7:
                widths.append(
                    np.diff(ours).mean()
                    / np.diff([clopper_pearson(p, drives) for p in shares]).mean()
                )
        rows.append([drives, kind, f"{min(coverage):.1%}", f"{max(widths):.2f}"])
    print_table([["drives", "correlation", "least coverage", "width at 30–70%"], *rows])


if __name__ == "__main__":
    main()
