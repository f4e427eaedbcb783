"""Views per second of the sticker search, beside the bare model and ART; and where they go."""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
from common import print_table, timed
from kornia.enhance import jpeg_codec_differentiable
from sticker_cells import VIEWS, ArtSettings, Cell

from physattack.camera.capture import expose, sense, warp
from physattack.camera.conditions import draw_conditions
from physattack.camera.jpeg import jpeg
from physattack.camera.scenes import paste
from physattack.models.classifier import input_gradient
from physattack.protocol.card import load_card
from physattack.runs.audit import device_name

STEPS, ROUNDS = 40, 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks", type=Path, help="the GTSRB training set")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--views", type=int, default=VIEWS)
    options = parser.parse_args()
    model, views = load_card("reference").to(options.device), options.views
    cell, passes = Cell(options.tracks, model, 14, None, 0.1, views), STEPS * views
    search = cell.search(0)
    camera, rng, scenes = (
        search.sampler.camera,
        search.sampler.rng,
        search.sampler.some_scenes(),
    )
    print(f"{device_name(model.device)}, {torch.get_num_threads()} threads, {views} views a step")

    def repeated(step: Callable[[], object]) -> Callable[[], object]:
        return lambda: [step() for _ in range(STEPS)]

    def both_ways(
        work: Callable[[torch.Tensor], torch.Tensor], inputs: torch.Tensor
    ) -> Callable[[], object]:
        return repeated(lambda: input_gradient(work(x := inputs.clone().requires_grad_()).sum(), x))

    def conditions() -> object:
        return draw_conditions(views, camera.ranges, camera.face, 0.1, rng)

    crops, texture = rng.uniform(0, 1, views, 3, 32, 32), rng.uniform(0, 1, 1, 4, 32, 32)
    drawn = conditions()
    works = {
        "the unoptimised model alone": both_ways(model.original, crops),
        "our whole search": lambda: search.optimise(STEPS, 1),
        "ART's whole search": lambda: cell.art(passes, 0, ArtSettings(0.03, (0.5, 0.5), False)),
        "- the folded model": both_ways(model.differentiable, crops),
        "- drawing conditions": repeated(conditions),
        "- warping the scene": repeated(lambda: warp(scenes.images, drawn.to_source)),
        "- pasting the sticker": both_ways(
            lambda t: paste(scenes, scenes.images, t, scenes.to_face), texture
        ),
        "- light and air": both_ways(lambda x: expose(x, drawn, rng), scenes.images),
        "- lens, sensor, JPEG and resize": both_ways(
            lambda x: sense(x, drawn, camera.model, rng), scenes.images
        ),
        "our JPEG alone": both_ways(lambda x: jpeg(x, drawn.quality), scenes.images),
        "Kornia's JPEG alone": both_ways(
            lambda x: jpeg_codec_differentiable(x, drawn.quality), scenes.images
        ),
    }
    rounds = [{name: timed(work)[1] for name, work in works.items()} for _ in range(ROUNDS)]
    best = {name: min(times[name] for times in rounds) for name in works}
    bare = best["the unoptimised model alone"]
    rows = [
        [n, f"{1000 * s / passes:.3f}", f"{passes / s:.0f}", f"{bare / s:.2f}"]
        for n, s in best.items()
    ]
    print_table([["", "ms a view", "views/s", "against the model alone"], *rows])


if __name__ == "__main__":
    main()
