"""The default cascade's time for ten times the images, and the largest batch the model is given."""

import resource

from common import EPSILONS, arguments, print_table, test_images, timed

from physattack.attacks.evaluation import evaluate
from physattack.attacks.worst_cases import Samples
from physattack.camera.rng import Rng
from physattack.protocol.card import load_card


def main() -> None:
    options, model = arguments(__doc__, 500), load_card("reference")
    samples, batches = Samples.scored(model, *test_images(model, options)), []
    for network in (model.original, model.copy):
        network.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    rows: list[list[object]] = [["images", "seconds", "model passes", "largest batch", "peak MB"]]
    for count in (len(samples) // 10, len(samples)):
        batches.clear()
        # Without the health checks, whose cost is fixed and would flatter the larger run.
        seconds = timed(
            lambda count=count: evaluate(
                model, samples[:count], EPSILONS, Rng.seeded(0), check_health=False
            )
        )[1]
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        rows.append([count, f"{seconds:.0f}", sum(batches), max(batches), peak_mb])
    print_table(rows)


if __name__ == "__main__":
    main()
