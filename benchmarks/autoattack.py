"""The default cascade, health checks included, against AutoAttack standard in L∞."""

import torch
from common import EPSILONS, PeerModel, arguments, fooled, print_table, test_images, timed
from pyautoattack import AutoAttack
from torch import Tensor

from physattack.protocol.card import load_card
from physattack.readers.classifier import Classifier


def theirs(model: Classifier, images: Tensor, labels: Tensor) -> Tensor:
    examples = []
    for epsilon in EPSILONS:
        attack = AutoAttack(PeerModel(model), norm="Linf", eps=epsilon, version="standard", seed=0)
        examples.append(attack.run_standard_evaluation(images, labels)[0].detach())
        print(f"AutoAttack has finished {epsilon * 255:.0f}/255", flush=True)
    return torch.stack(examples)


def main() -> None:
    options, model = arguments(__doc__, 200), load_card("reference")
    images, labels = test_images(model, options)
    peer, peer_s = timed(lambda: theirs(model, images, labels))

    from physattack.attacks.evaluation import evaluate
    from physattack.attacks.worst_cases import Samples
    from physattack.camera.rng import Rng

    result, own_s = timed(
        lambda: evaluate(model, Samples.scored(model, images, labels), EPSILONS, Rng.seeded(0))
    )
    rows: list[list[object]] = [
        ["ε", "robust: ours", "AutoAttack", "AutoAttack unrounded", "only it breaks", "only we do"]
    ]
    for level, epsilon in enumerate(EPSILONS):
        own = fooled(model, result.cases.examples(level) / 255, labels)
        other = fooled(model, peer[level], labels)
        unrounded = model.score(peer[level]).argmax(1) != labels
        robust = [f"{1 - broken.float().mean():.1%}" for broken in (own, other, unrounded)]
        rows.append(
            [
                f"{epsilon * 255:.0f}/255",
                *robust,
                int((other & ~own).sum()),
                int((own & ~other).sum()),
            ]
        )
    print_table(rows)
    print(f"ours {own_s:.0f} s, AutoAttack {peer_s:.0f} s: {peer_s / own_s:.1f} times faster")
    print("failed health checks:", [check.name for check in result.health if not check.passed])


if __name__ == "__main__":
    main()
