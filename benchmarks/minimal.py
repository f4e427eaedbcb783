"""Median ε* against foolbox's minimum-norm attacks, for the same number of model passes."""

from functools import partial

import foolbox
import torch
from common import PeerModel, arguments, print_table, test_images
from foolbox import attacks
from torch import Tensor

from physattack.attacks.ascent import Batch
from physattack.attacks.gradients import Gradients
from physattack.attacks.minimal import fewest_values, finish_on_grid, fmn
from physattack.attacks.norms import NORMS, Norm
from physattack.protocol.card import load_card

CASES = {
    "l2": (100, fmn, [attacks.DDNAttack, attacks.L2FMNAttack]),
    "l1": (100, fmn, [attacks.L1FMNAttack]),
    "l0": (200, fewest_values, [attacks.L0FMNAttack]),
}


def main() -> None:
    options, model = arguments(__doc__, 200), load_card("reference")
    images, labels = test_images(model, options)
    correct = model.score(images).argmax(1) == labels
    images, labels = images[correct], labels[correct]

    def fools(examples: Tensor, truth: Tensor) -> Tensor:
        return model.score(examples).argmax(1) != truth

    def median(norm: Norm, examples: Tensor) -> str:
        """A failure counts as infinitely far."""
        sizes = norm.size(examples - images).where(fools(examples, labels), torch.inf)
        return f"{sizes.median():.4g}"

    rows: list[list[object]] = [["norm", "attack", "passes per image", "median ε*", "on the grid"]]
    for name, (steps, search, peers) in CASES.items():
        norm, gradients = NORMS[name], Gradients(model.differentiable)
        batch = Batch(images, labels, torch.zeros(len(images)), norm=norm)
        found, size = search(gradients, batch, steps), partial(median, norm)
        finished = found if name == "l0" else finish_on_grid(fools, batch, found)
        rows.append([name, "ours", gradients.passes // len(images), size(found), size(finished)])
        for attack in peers:
            peer = PeerModel(model)
            found = attack(steps=steps).run(foolbox.PyTorchModel(peer, (0, 1)), images, labels)
            rows.append([name, attack.__name__, peer.passes // len(images), size(found), ""])
    print_table(rows)


if __name__ == "__main__":
    main()
