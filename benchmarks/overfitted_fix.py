"""A model fine-tuned against one sticker looks fixed on replay. Does the gate see through it?"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from common import print_table

import physattack
from physattack.data.splits import Split
from physattack.datasets.dataset import Dataset
from physattack.defences.hardening import Schedule, fine_tune
from physattack.defences.trainable import trainable
from physattack.defences.training_set import TrainingSet
from physattack.heldout.compositing import composite
from physattack.protocol.card import CardFile
from physattack.signs.alignment import align
from physattack.signs.face_changes import FaceChange


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run of stop-sign.yaml on the reference model")
    parser.add_argument("--steps", type=int, default=100, help="of fine-tuning")
    options = parser.parse_args()
    run = physattack.open_run(options.run)
    card, sticker = CardFile.read("reference"), run.sticker()
    model = card.load()
    every = Dataset(Path(run.summary["protocol"]["data"]["tracks"]), "train").photos(model.classes)
    photos = [photo for photo in every if photo.split is not Split.HELD_OUT]
    stops, layer = [p for p in photos if p.label == 14], FaceChange.of_rgba(sticker.rgba, 128)
    worn = [
        composite(p, at, layer) for p, at in zip(stops, align(stops, sticker.face), strict=True)
    ]
    training_set = TrainingSet.of(photos + worn, model.preprocessing)
    training_set.weights[len(photos) :] *= 4
    network = trainable(model, card.model_file)
    with TemporaryDirectory() as name:
        folder = Path(name)
        schedule = Schedule(None, 0, steps=options.steps, learning_rate=3e-4)
        fine_tune(network, training_set, schedule, folder / "checkpoint", lambda *_: None)
        (folder / "fixed.safetensors").write_bytes(network.export())
        (folder / "fixed.yaml").write_text(card.derived(file="fixed.safetensors"), "utf-8")
        again = physattack.retest(
            run.path, folder / "fixed.yaml", folder / "run", stages=["retest"]
        )
        rates = again.findings["retest"].rates
        print_table(
            [["", "success"], *([n, rates[n]] for n in ("before", "replay", "reoptimised"))]
        )
        print(f"gate {again.gate.status}: {again.gate.reason}")


if __name__ == "__main__":
    main()
