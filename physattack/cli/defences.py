"""Commands that make a model harder to fool, or prove a bound on it."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import physattack
from physattack.cli.options import DATA_HELP, MANY, MODEL_HELP, Device, number, words
from physattack.cli.terminal import print_table, showing_progress

Seed = Annotated[int, Option(min=0, max=2**62)]


def _print_classes(result: dict[str, Any], out: Path) -> None:
    """The classes that any of the models reads differently."""
    if result.get("images") != "test":
        print(
            "Classes were judged on the training data alone, which flatters the new model. "
            "Run this again with --test DATA."
        )
    if not (classes := result.get("classes")):
        return
    models = [name for name in classes[0] if name.startswith(("original", "control", "hardened"))]
    rows = [
        [row["class"], row["images"], *(f"{row[name] / row['images']:.1%}" for name in models)]
        for row in classes
        if len({row[name] for name in models}) > 1
    ]
    if rows:
        print_table(["clean accuracy of", "images", *models], rows)
    limit = f"{result['max_class_drop']:.0%}"
    for row in (fallen := [row for row in classes if row["fell"]]):
        print(f"Warning: {row['in words']}. A gate fails a class that loses over {limit}.")
    if not fallen:
        print(f"No class was shown to lose more than {limit}.")
    print(f"every class: {out / 'classes.csv'}")


def harden(
    model: Annotated[str, Argument(help=MODEL_HELP)],
    data: Annotated[Path, Argument(help=f"Training images. {DATA_HELP}")],
    out: Annotated[Path, Option(help="The folder for the new model and its control.")],
    method: Annotated[str, Option(help="sticker, pgd or noise.")] = "sticker",
    strength: Annotated[
        str | None, Option(help="The area, epsilon or sigma; by default 6%, 8/255 or 0.12.")
    ] = None,
    protect: Annotated[
        list[str] | None,
        Option(help=f"A class to harden most, and to keep held-out drives of. {MANY}"),
    ] = None,
    test: Annotated[Path | None, Option(help="Images to measure the gains and costs on.")] = None,
    samples: Annotated[int, Option(min=1, help="How many of them are attacked.")] = 100,
    epochs: float = 10.0,
    learning_rate: float = 1.5e-3,
    batch: Annotated[int, Option(help="Images in each step. More let more stickers play.")] = 64,
    seed: Seed = 0,
    device: Device = "auto",
    max_class_drop: Annotated[
        str, Option(help="How far any one class's clean accuracy may fall.")
    ] = "10%",
) -> None:
    """Fine-tune a model against an attack, and a control without it. It resumes after a kill."""
    amount = number(strength.replace(",", "."), "--strength") if strength else None
    with showing_progress() as progress:
        table = physattack.harden(
            model, data, out, test, samples, device, progress,
            number(max_class_drop, "--max-class-drop"),
            method=method.lower(), strength=amount, batch=batch,
            epochs=epochs, learning_rate=learning_rate, protect=words(protect), seed=seed,
        )  # fmt: skip
    if test:
        rows = [
            [
                change,
                *(f"{r.value:.1%} [{r.low:.1%}, {r.high:.1%}]" for r in own.itertuples()),
                own["n"].min(),
            ]
            for change, own in table.groupby("change", sort=False)
        ]
        print_table(["accuracy under", *table["model"].unique(), "images"], rows)
        print("These attacks are quick and unchecked. Only a retest shows whether the fix is real.")
    _print_classes(json.loads((out / "hardening.json").read_text(encoding="utf-8")), out)
    print(f"card: {out / 'model.yaml'}\ncontrol: {out / 'control.yaml'}")


def certify(
    model: Annotated[str, Argument(help=MODEL_HELP)],
    data: Annotated[Path, Argument(help=f"Labelled crops. {DATA_HELP}")],
    out: Annotated[Path, Option(help="The folder for the results and the smoothed model's card.")],
    sigma: Annotated[float, Option(help="Of the noise, on values from 0 to 1.")] = 0.12,
    samples: Annotated[
        int, Option(min=1, help="The first N images, or N across the classes.")
    ] = 100,
    selection: Annotated[int, Option(help="Draws that choose each image's class.")] = 100,
    estimation: Annotated[int, Option(help="Further draws that bound its share.")] = 1000,
    alpha: Annotated[float, Option(help="The chance that one certificate is wrong.")] = 0.001,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Certify the smoothed model in L2, by randomised smoothing."""
    with showing_progress() as progress:
        found = physattack.certify(
            model, data, out, samples, seed, device, progress,
            sigma=sigma, selection=selection, estimation=estimation, alpha=alpha,
        )  # fmt: skip
    for name in ("unsmoothed_clean", "clean", "abstained"):
        print(f"{name.replace('_', ' '):<17}{physattack.Rate(**found[name])}")
    rows = [
        [f"{point['radius']:.3f}", physattack.Rate(**point["certified"])]
        for point in found["curve"]
    ]
    print_table(["radius", "certified accuracy"], rows)
    print(f"mean radius {found['mean_radius']:.3f}\n{found['scope']}")
    print(f"report: {out / 'report.html'}\nsmoothed model: {out / 'smoothed.yaml'}")
