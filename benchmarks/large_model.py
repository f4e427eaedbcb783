"""Time and memory of a whole run on a large model, beside what a dry run foretold.

The model costs what ResNet-18 costs at that size. It reads signs as the reference model does, whose
logits it adds to a trace of an untrained ResNet's.
"""

import argparse
import resource
import time
from pathlib import Path

import torch
from common import print_table
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import resnet18

import physattack
from physattack.cli.allocator import keep_freed_memory
from physattack.models import reference
from physattack.protocol.card import SHIPPED

STOP = Path(__file__).parents[1] / "protocols/stop-sign.yaml"


class Costly(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.large, self.small = resnet18(num_classes=43), reference.network()
        self.small.load_state_dict(load_file(SHIPPED / "reference.safetensors"))

    def forward(self, images: Tensor) -> Tensor:
        return self.small(F.adaptive_avg_pool2d(images, reference.SIZE)) + 1e-3 * self.large(images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks", type=Path, help="the GTSRB training set")
    parser.add_argument("test", type=Path, help="the GTSRB test set")
    parser.add_argument("out", type=Path)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    keep_freed_memory()
    torch.manual_seed(0)
    model = physattack.wrap_model(
        Costly(), options.size, "gtsrb", mean=reference.MEAN, std=reference.STD
    )
    settings = [f"data.tracks={options.tracks}", f"data.test={options.test}", *options.set]
    foretold = physattack.estimate_run(STOP, options.out, (), settings, model=model, effort="quick")
    expected = foretold.set_index("stage")
    rows: list[list[object]] = [["stage", "minutes", "dry run", "dry run, at most", "verdict"]]
    clock = [time.perf_counter()]

    def note(stage: str, finding: physattack.Finding, reused: bool) -> None:
        clock.append(time.perf_counter())
        minutes = [(clock[-1] - clock[-2]) / 60, *expected.loc[stage, ["minutes", "most_minutes"]]]
        rows.append([stage, *(f"{value:.2f}" for value in minutes), finding.verdict or ""])

    physattack.run(STOP, options.out, (), settings, model=model, on_stage=note, effort="quick")
    whole = [(time.perf_counter() - clock[0]) / 60, *expected[["minutes", "most_minutes"]].sum()]
    rows.append(["all", *(f"{value:.2f}" for value in whole), ""])
    print_table(rows)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"peak {peak_gb:.1f} GB; the dry run said {foretold['memory_gb'].max():.1f} GB")


if __name__ == "__main__":
    main()
