"""What the benchmarks share: the model, the images, the clock and the table."""

import argparse
import platform
import time
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn

from physattack.data.codecs.images import on_grid
from physattack.datasets.dataset import Dataset
from physattack.readers.classifier import Classifier

EPSILONS = (1 / 255, 2 / 255, 4 / 255, 8 / 255)
Result = TypeVar("Result")


def arguments(description: str | None, images: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("test", type=Path, help="the GTSRB test set, as a folder or zip")
    parser.add_argument("--images", type=int, default=images)
    parser.add_argument("--first", type=int, default=0, help="skip this many images")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print(f"{platform.machine()} CPU, {options.threads} threads, torch {torch.__version__}")
    return options


def test_images(model: Classifier, options: argparse.Namespace) -> tuple[Tensor, Tensor]:
    every = Dataset(options.test).photos(model.classes)
    photos = list(islice(every, options.first, options.first + options.images))
    labels = torch.tensor([photo.label for photo in photos])
    return torch.stack([model.prepare(photo) for photo in photos]), labels


class PeerModel(nn.Module):
    """Peers get the same folded network that we take gradients from, so no gain is the model's."""

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model
        self.unused = nn.Parameter(torch.zeros(()))  # peers read the device from a parameter
        self.passes = 0
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        self.passes += len(images)
        return torch.cat([self.model.differentiable(part) for part in images.split(128)])


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    started, result = time.perf_counter(), work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - started


def fooled(model: Classifier, examples: Tensor, labels: Tensor) -> Tensor:
    """Whether the original model misreads each example once it is rounded to 8 bits."""
    return model.score(on_grid(examples)).argmax(1) != labels


def print_table(rows: Sequence[Sequence[object]]) -> None:
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("|", " | ".join(map(str, row)), "|", flush=True)
