"""Tensor calls and host transfers of whole sticker searches, on a simulated GPU. Nothing is timed.

Each row is the search of `stop-sign.yaml`, with its checks, controls and smaller stickers.
"""

import argparse
from functools import partial
from pathlib import Path

from common import print_table
from simulated_gpu import CUDA, SimulatedGpu

from physattack.models.deferred import on_host
from physattack.protocol.card import load_card
from physattack.protocol.study.study import Study
from physattack.runs.protocol_files import load_protocol
from physattack.stages.sticker.search.inputs import patch_inputs
from physattack.stages.sticker.search.setup import search_for

PROTOCOL = Path(__file__).resolve().parents[1] / "protocols/stop-sign.yaml"
TOO_SMALL = {"patch.max_area": "2%"}
SEARCHES: dict[str, dict[str, object]] = {
    "45 steps": {"patch.steps": 45},
    "quick effort": {"effort": "quick"},
    "default effort": {},
    "quick effort, too small to win": {"effort": "quick"} | TOO_SMALL,
    "the same, with scores only": {"effort": "quick", "threat.knowledge": "scores"} | TOO_SMALL,
}


def counted(settings: dict[str, object]) -> list[object]:
    """Run one search on the simulated GPU, and return its cells of the table."""
    protocol = load_protocol(PROTOCOL, settings)
    model = load_card(protocol.model)
    with SimulatedGpu().installed() as counts:
        inputs = patch_inputs(Study(protocol, model.to(CUDA)))
        search, _ = search_for(inputs)
        areas = [share * inputs.limits.max_area for share in inputs.curve]
        # Through `on_host`, a batch is also counted at each replay of a graph that holds it.
        count_batch = partial(counts.update, batches=1)
        model.bare.original.register_forward_hook(lambda *_: on_host(count_batch))
        counts.clear()
        search.run(
            inputs.plan,
            inputs.photos.provenance,
            [area for area in areas if area >= inputs.limits.least_area],
        )
    inside, outside = counts["inside"], counts["outside"]
    others = (f"{counts[name]:,}" for name in ("batches", "captures", "waits", "uploads"))
    return [f"{inside:,}", f"{outside:,}", f"{inside / (inside + outside):.0%}", *others]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks", type=Path, help="the GTSRB training set")
    parser.add_argument("--model", default="reference", help="a classifier's card")
    parser.add_argument("--steps", type=int, help="only one small search, of so many steps")
    options = parser.parse_args()
    small = {"patch.steps": options.steps, "patch.restarts": 1, "patch.views": 2, "patch.curve": []}
    searches = {f"{options.steps} steps": small} if options.steps else SEARCHES
    tracks = str(options.tracks.resolve())
    shared = {"model": options.model, "data.tracks": tracks, "data.test": None}
    header = ["search", "calls in a graph", "outside", "share in a graph"]
    header += ["batches scored", "graphs captured", "waits for the device", "uploads"]
    print_table([header, *([name, *counted(shared | each)] for name, each in searches.items())])


if __name__ == "__main__":
    main()
