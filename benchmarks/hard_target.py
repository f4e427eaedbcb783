"""How far the default search differs between seeds, on a model that resists it."""

import argparse
from pathlib import Path

from common import print_table, timed

import physattack
from physattack.cli.allocator import keep_freed_memory

STOP = Path(__file__).parents[1] / "protocols/stop-sign.yaml"
AREAS = {"stop": 0.1, "speed_limit_30": 0.05}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model card")
    parser.add_argument("tracks", type=Path, help="the GTSRB training set")
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--effort", default="default")
    options = parser.parse_args()
    keep_freed_memory()
    rows: list[list[object]] = [["sign", "seed", "tuning success", "starts", "ending", "seconds"]]
    for sign, area in AREAS.items():
        for seed in range(options.seeds):
            settings = {"data.tracks": options.tracks, "data.test": "", "seed": seed}
            settings |= {"asset.sign": sign, "patch.max_area": area, "camera.paper_brightness": 1}
            settings |= {"model": options.model, "effort": options.effort}
            out = options.out / f"{sign}-{seed}"
            run, seconds = timed(lambda o=out, s=settings: physattack.run(STOP, o, ["patch"], s))
            found = run.findings["patch"]
            success, facts = f"{found.rates['success'].value:.1%}", found.facts
            rows.append([sign, seed, success, facts["starts"], facts["ending"], round(seconds)])
            print(rows[-1], flush=True)
    print_table(rows)


if __name__ == "__main__":
    main()
