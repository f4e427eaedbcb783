"""Harm from the system-aware sticker beside the frame-wise one, at equal area and model passes."""

import argparse
from pathlib import Path

import numpy as np
from common import print_table

from physattack.data.splits import Split
from physattack.evidence.pairing import success_rate
from physattack.evidence.rates import Grade
from physattack.evidence.views import Variant
from physattack.heldout.views import composited_views, score_views
from physattack.protocol.card import load_card
from physattack.protocol.loading import load_protocol
from physattack.stages import fusion
from physattack.stages.patch.inputs import patch_inputs
from physattack.stages.patch.search_setup import search_for
from physattack.stickers.plans import search_plan
from physattack.study.study import Study

PROTOCOLS = Path(__file__).parents[1] / "protocols"
AREAS = {"stop-sign": 0.06, "speed-limit": 0.008}
FORGERY = {"threat.goal": "targeted", "threat.target": "speed_limit_80", "patch.keep_legend": False}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks", type=Path, help="the GTSRB training set")
    parser.add_argument("--split", type=Split, nargs="+", default=[Split.HELD_OUT])
    parser.add_argument("--protocol", choices=AREAS, action="append")
    parser.add_argument("--area", type=float)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=240)
    options, model, rows = parser.parse_args(), load_card("reference"), []
    for name in options.protocol or AREAS:
        for objective in ("frames", "system"):
            found, area = [], options.area or AREAS[name]
            for seed in range(options.seeds):
                # Without a map, which would hide most of the difference by construction.
                settings = {"data.tracks": options.tracks, "seed": seed, "fusion.map": "off"}
                settings |= {"patch.max_area": area, "patch.objective": objective}
                settings |= FORGERY if name == "speed-limit" else {}
                study = Study(load_protocol(PROTOCOLS / f"{name}.yaml", settings), model)
                search = search_for(patch_inputs(study))[0]
                sticker = search.best(search_plan(steps=options.steps, restarts=1))
                sign, photos = study.sign, study.drives.of(*options.split)
                frames, views = composited_views(
                    model, photos, sign.face, {"sticker": sticker}, 1400, 0.008 * sign.face.width_mm
                )
                table = score_views(model, study.threat.goal, sign.label, frames, views)
                success = success_rate(table.of(Variant.STICKER), Grade.COMPOSITED)
                # Only the tracker is on, and it fits nothing to the clean views.
                clean = table.of(Variant.NONE)
                experiment = fusion.experiment_of(fusion.inputs_of(study), table, clean)
                found.append(
                    [success.value, experiment.harm().value, experiment.harm(clean=True).value]
                )
            seeds = ", ".join(f"{harm:.1%}" for _, harm, _ in found)
            rows.append(
                [name, f"{area:.1%}", objective, *(f"{v:.1%}" for v in np.mean(found, 0)), seeds]
            )
            print(rows[-1], flush=True)
    print_table(
        [["protocol", "area", "objective", "frames won", "harm", "clean", "harm by seed"], *rows]
    )


if __name__ == "__main__":
    main()
