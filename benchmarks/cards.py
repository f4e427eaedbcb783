"""The card that `init` writes for a published model, against that library's own pipeline."""

import argparse
import importlib
import subprocess
import sys
from collections.abc import Callable
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from common import print_table, timed
from PIL import Image

import physattack
from physattack.data.codecs.images import to_tensor
from physattack.datasets.dataset import Dataset
from physattack.models.formats import hugging_face
from physattack.signs.class_names import GTSRB_CLASSES

Pipeline = Callable[[Image.Image], list[float]]
"""Gives a classifier's probabilities, or the confidences of a detector's boxes, highest first."""
SIGNS = ("stop", "yield", "no_entry", "priority_road", "keep_right")
DETR_SIZE = (192, 320)
"""The shorter side, and the limit of the longer. DETR's own 800 pixels are slow on a CPU."""
DETR_THRESHOLD, YOLO_THRESHOLD = 0.5, 0.25


def timm_pipeline(folder: Path) -> Pipeline:
    timm = importlib.import_module("timm")
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda picture: model(transform(picture)[None]).softmax(1)[0].tolist()


def transformers_pipeline(folder: Path) -> Pipeline:
    library = importlib.import_module("transformers")
    model = library.AutoModelForImageClassification.from_pretrained(folder)
    prepare = library.AutoImageProcessor.from_pretrained(folder)
    return lambda p: model(**prepare(p, return_tensors="pt")).logits.softmax(1)[0].tolist()


def detr_pipeline(folder: Path) -> Pipeline:
    library = importlib.import_module("transformers")
    model = library.AutoModelForObjectDetection.from_pretrained(folder)
    size = dict(zip(("shortest_edge", "longest_edge"), DETR_SIZE, strict=True))
    prepare = library.AutoImageProcessor.from_pretrained(folder, size=size)

    def confidences(picture: Image.Image) -> list[float]:
        outputs = model(**prepare(picture, return_tensors="pt"))
        found = prepare.post_process_object_detection(outputs, DETR_THRESHOLD)[0]
        return sorted(found["scores"].tolist(), reverse=True)

    return confidences


def ultralytics_pipeline(file: Path) -> tuple[Pipeline, float | None]:
    """Return the pipeline of an export or checkpoint, and its threshold if it is a detector."""
    model: Any = importlib.import_module("ultralytics").YOLO(file)
    if model.task == "classify":
        return lambda picture: model(picture, verbose=False)[0].probs.data.tolist(), None
    return lambda picture: model(picture, verbose=False)[0].boxes.conf.tolist(), YOLO_THRESHOLD


def pipeline_of(name: str) -> tuple[Pipeline, float | None]:
    """Load a model with its own library. Return its pipeline, and a detector's threshold."""
    if (path := Path(name)).is_file():
        return ultralytics_pipeline(path)
    folder = path if path.is_dir() else hugging_face.download(name)
    config = hugging_face.read_config(folder)
    if hugging_face.is_detector(config):
        return detr_pipeline(folder), DETR_THRESHOLD
    return (timm_pipeline if hugging_face.is_timm(config) else transformers_pipeline)(folder), None


def our_pipeline(card: Path, is_detector: bool) -> Pipeline:
    if is_detector and (keys := yaml.safe_load(card.read_text("utf-8")))["head"] == "detr":
        card.write_text(yaml.safe_dump(keys | {"size": list(DETR_SIZE)}), "utf-8")
    model = physattack.load_model(card)
    if is_detector:
        return lambda picture: [d.confidence for d in physattack.detect(model, np.array(picture))]
    return lambda picture: model(to_tensor(np.array(picture))[None]).softmax(1)[0].tolist()


def write_crops(test: Path, folder: Path, count: int) -> None:
    """Write so many crops of five signs into class folders."""
    photos = list(Dataset(test).photos(GTSRB_CLASSES))
    for sign in SIGNS:
        (folder / sign).mkdir(parents=True, exist_ok=True)
        of_sign = (photo for photo in photos if GTSRB_CLASSES[photo.label] == sign)
        for number, photo in enumerate(islice(of_sign, count // len(SIGNS))):
            Image.fromarray(photo.pixels).save(folder / sign / f"{number}.png")


def row(name: str, options: argparse.Namespace) -> list[object]:
    theirs, threshold = pipeline_of(name)
    out = options.work / Path(name).name
    data = options.work / "crops" if threshold is None else options.frames
    command = [sys.executable, "-m", "physattack", "init", name, data, "--allow-code", "--out", out]
    seconds = timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))[1]
    ours = our_pipeline(out / "model.yaml", threshold is not None)
    files = sorted(file for file in data.rglob("*") if file.suffix in (".png", ".jpg"))
    pictures = [Image.open(file).convert("RGB") for file in files[: options.pictures]]
    with torch.no_grad():
        # A box that only one side reports counts by how far it is above the threshold.
        pairs = [
            pair
            for picture in pictures
            for pair in zip_longest(ours(picture), theirs(picture), fillvalue=threshold or 0.0)
        ]
    gap = max(abs(one - other) for one, other in pairs)
    return [Path(name).name, len(pictures), len(pairs), f"{gap:.4f}", f"{seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", type=Path, help="the GTSRB test set, for a classifier")
    parser.add_argument("frames", type=Path, help="frames with boxes, for a detector")
    parser.add_argument("work", type=Path)
    parser.add_argument(
        "models", nargs="+", help="Hugging Face names or folders, or Ultralytics files"
    )
    parser.add_argument("--pictures", type=int, default=50)
    options = parser.parse_args()
    write_crops(options.test, options.work / "crops", options.pictures)
    header = ["model", "pictures", "scores", "gap", "seconds for init"]
    print_table([header, *(row(name, options) for name in options.models)])


if __name__ == "__main__":
    main()
