"""Our PGD-40 curve against torchattacks, foolbox and ART: 40 steps of ε/4, one start."""

import foolbox
import numpy as np
import torch
import torchattacks
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier
from common import EPSILONS, PeerModel, arguments, fooled, print_table, test_images, timed
from torch import Tensor

from physattack.attacks.cascade import CascadeSettings
from physattack.attacks.evaluation import evaluate
from physattack.attacks.worst_cases import Samples
from physattack.camera.rng import Rng
from physattack.protocol.card import load_card

STEPS = 40


def main() -> None:
    options, model = arguments(__doc__, 200), load_card("reference")
    (images, labels), peer = test_images(model, options), PeerModel(model)
    torch.manual_seed(0)

    def ours() -> list[Tensor]:
        effort = CascadeSettings(steps=STEPS, restarts=1, attacks=("pgd",))
        samples, rng = Samples.scored(model, images, labels), Rng.seeded(0)
        cases = evaluate(model, samples, EPSILONS, rng, effort=effort, check_health=False).cases
        return [cases.examples(level) / 255 for level in range(len(EPSILONS))]

    def with_torchattacks() -> list[Tensor]:
        return [torchattacks.PGD(peer, e, e / 4, STEPS)(images, labels) for e in EPSILONS]

    def with_foolbox() -> list[Tensor]:
        attack = foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=STEPS)
        return attack(foolbox.PyTorchModel(peer, (0, 1)), images, labels, epsilons=EPSILONS)[1]

    def with_art() -> list[Tensor]:
        loss, classes = torch.nn.CrossEntropyLoss(), len(model.classes)
        wrapped = PyTorchClassifier(peer, loss, images.shape[1:], classes, clip_values=(0, 1))
        attacks = (
            ProjectedGradientDescent(
                wrapped, np.inf, e, e / 4, max_iter=STEPS, batch_size=128, verbose=False
            )
            for e in EPSILONS
        )
        return [torch.from_numpy(a.generate(images.numpy(), labels.numpy())) for a in attacks]

    rows: list[list[object]] = [["", *(f"{e * 255:.0f}/255" for e in EPSILONS), "seconds", "ratio"]]
    runs = {
        "ours": ours,
        "torchattacks": with_torchattacks,
        "foolbox": with_foolbox,
        "ART": with_art,
    }
    results = {name: timed(run) for name, run in runs.items()}
    for name, (examples, seconds) in results.items():
        robust = [f"{1 - fooled(model, e, labels).float().mean():.1%}" for e in examples]
        rows.append([name, *robust, f"{seconds:.0f}", f"{seconds / results['ours'][1]:.1f}"])
    print_table(rows)


if __name__ == "__main__":
    main()
