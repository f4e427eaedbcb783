"""A PGD-trained model beside its control at 8/255, under the default cascade and `thorough`."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from common import print_table

import physattack

PROTOCOL = Path(__file__).parents[1] / "protocols/stop-sign.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", type=Path, help="the GTSRB test set")
    parser.add_argument("hardened", type=Path, help="the folder that 'harden --method pgd' wrote")
    parser.add_argument("--images", type=int, default=100)
    options, rows = parser.parse_args(), []
    for name, preset in (("control", "thorough"), ("model", "default"), ("model", "thorough")):
        settings = {
            "model": options.hardened / f"{name}.yaml", "data.test": options.test,
            "threat.perturbation": "pixels", "digital.samples": options.images,
            "digital.epsilons": "8/255", "digital.preset": preset,
        }  # fmt: skip
        with TemporaryDirectory() as folder:
            run = physattack.run(PROTOCOL, folder, "digital", settings)
            found, seconds = run.findings["digital"], run.summary["seconds"]["digital"]
        rows.append([
            name, preset, f"{run.findings['asset'].rates['clean'].value:.1%}",
            f"{1 - (found.rates['error'].value or 0):.1%}", f"{seconds:.0f}",
            ", ".join(check.name for check in found.health if not check.passed) or "none",
        ])  # fmt: skip
        print(rows[-1], flush=True)
    print_table([["", "preset", "clean", "robust at 8/255", "seconds", "failed checks"], *rows])


if __name__ == "__main__":
    main()
