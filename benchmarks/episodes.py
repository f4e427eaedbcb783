"""100,000 episodes at once, beside the same loop one episode at a time."""

import argparse
from itertools import product

import numpy as np
from common import print_table, timed

from physattack.driving.episodes import System, simulate
from physattack.driving.interface import Episodes, World
from physattack.driving.perception import CleanCalibration, Recordings
from physattack.driving.safeguards import ON_BY_DEFAULT, SAFEGUARDS
from physattack.driving.scenarios import Scenario
from physattack.driving.vehicle import Vehicle
from physattack.signs.countries import shipped_catalogue

DRIVES, FRAMES = 20, 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=5000, help="for each drive")
    count = parser.parse_args().episodes
    random, rows = np.random.default_rng(0), []
    names, shape = tuple(map(str, range(DRIVES))), (DRIVES, FRAMES)
    scores = {name: random.uniform(0.75, 1, shape) for name in ("confidence", "spread", "speckle")}
    calibration = CleanCalibration(scores={name: values.ravel() for name, values in scores.items()})
    signs = shipped_catalogue("gtsrb")
    scenarios = (Scenario("missed_stop", 14, signs), Scenario("speeding", 1, signs))
    for scenario, (which, guards) in product(
        scenarios, (("default", ON_BY_DEFAULT), ("all", SAFEGUARDS))
    ):
        labels = random.choice([scenario.label, 5], (DRIVES, FRAMES // 5)).repeat(5, 1)
        drives = Recordings(
            names, names, np.tile(np.linspace(50, 8, FRAMES), (DRIVES, 1)), labels, scores
        )
        system = System({name: SAFEGUARDS[name]() for name in guards})
        many, one = (
            timed(
                lambda e=episodes, d=drives, s=scenario, y=system: simulate(
                    d, World(s, Vehicle(), e, calibration), y
                )
            )[1]
            for episodes in (Episodes(DRIVES, count), Episodes(1, 1))
        )
        rows.append([scenario.kind, which, f"{many:.1f}", f"{one * DRIVES * count / many:.0f}"])
    print_table([["scenario", "safeguards", "seconds", "times faster than singly"], *rows])


if __name__ == "__main__":
    main()
