"""Commands that make a model harder to fool, or prove a bound on it."""

import json
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

import physattack
from physattack.cli.options import DATA_HELP, MANY, MODEL_HELP, Device, number, words
from physattack.cli.terminal import print_table, showing_progress

Seed = Annotated[int, Option(min=0, max=2**62)]


def _share(text: str, option: str) -> float:
    return number(text.replace(",", "."), option)


def _print_classes(result: dict[str, Any], out: Path) -> None:
    """The classes that any of the models reads differently."""
    if result.get("images", "training") == "training":
        print(
            "Classes were judged on the training data alone, which flatters the new model. "
            "Run this again with --test DATA."
        )
    if not (classes := result.get("classes")):
        return
    models = [
        name
        for name in classes[0]
        if name.startswith(("original", "control", "hardened", "guarded"))
    ]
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


def _print_guard(sign: str, found: dict[str, Any], action: str) -> None:
    print(f"The guard for {sign}\n  finds it in   {physattack.Rate(**found['found'])}")
    print(f"  false alarms  {physattack.Rate(**found['false_alarms'])}")
    if opposite := found.get("opposite"):
        outcome = f"read as {sign}"
        print(f"  The opposite attack, on {100 * opposite['area']:g}% of {opposite['sign']}:")
        print(f"    bare model, {outcome}: {physattack.Rate(**opposite['original'])}")
        outcome = outcome if action == "win" else "rejected"
        print(f"    with the guard, {outcome}: {physattack.Rate(**opposite['guarded'])}")
        print("    These searches are quick, so both rates are floors.")
    elif "opposite" in found:
        print("  The opposite attack was not tested: no other sign of the model has a face.")
    else:
        print("  The opposite attack was not tested.")
    if found["warning"]:
        print(f"Warning: {found['warning']}")


def guard(
    model: Annotated[str, Argument(help=MODEL_HELP)],
    data: Annotated[Path, Argument(help=f"Crops of every kind of sign. {DATA_HELP}")],
    protect: Annotated[list[str], Option(help=f"A class to guard. {MANY}")],
    out: Annotated[Path, Option(help="The folder for the guard and the guarded model's card.")],
    test: Annotated[
        Path | None, Option(help="Crops to measure it on; by default the held-out drives.")
    ] = None,
    action: Annotated[
        str, Option(help="win or reject, where the model's reading has another meaning.")
    ] = "win",
    false_alarms: Annotated[
        str, Option(help="The share of other signs to which it may say yes.")
    ] = "0.5%",
    area: Annotated[str, Option(help="The sticker's share of the face.")] = "10%",
    opposite: Annotated[
        bool, Option(help="Attack another sign, to have it read as the guarded one.")
    ] = True,
    steps: Annotated[int, Option(help="Of the training, for each sign.")] = 2000,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Train a small second reader that finds a sign in spite of a sticker, beside your model."""
    with showing_progress() as progress:
        result = physattack.guard(
            model, data, out, words(protect), test, device, progress,
            action=cast(Any, action.lower()), false_alarms=_share(false_alarms, "--false-alarms"),
            area=_share(area, "--area"), opposite=opposite, steps=steps, seed=seed,
        )  # fmt: skip
    for sign, found in result["signs"].items():
        _print_guard(sign, found, result["action"])
    _print_classes(result, out)
    print(f"card: {out / 'model.yaml'}\nto deploy: {out / 'guard.onnx'}")
    print("Only a retest shows whether the fix is real.")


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
    amount = _share(strength, "--strength") if strength else None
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


def _print_sticker_certificates(result: dict[str, Any]) -> None:
    labels = {
        "found": "the guard finds it",
        "square": "certified against a square",
        "free_form": "certified against free form",
        "square_attack": "broken by a square",
        "free_form_attack": "broken by free form",
    }
    for name, sign in result["stickers"].items():
        rows = [[label, physattack.Rate(**sign[k])] for k, label in labels.items() if k in sign]
        print_table([f"{name}, with a sticker of {100 * sign['area']:g}%", "pictures"], rows)
        if ceiling := sign["ceiling"]:
            print(f"The ceiling is {ceiling['area']:.1%}, half way to {ceiling['neighbour']}.")
        if sign["warning"]:
            print(f"Warning: {sign['warning']}")
    for name in result["not_tested"]:
        print(f"Warning: the data has no picture of {name}.")
    if count := result["trained_on"]:
        print(f"Warning: {count} of the pictures are from training drives, which flatters.")
    print(result["scope"])


def certify(
    model: Annotated[str, Argument(help=MODEL_HELP)],
    data: Annotated[Path, Argument(help=f"Labelled crops. {DATA_HELP}")],
    out: Annotated[Path, Option(help="The folder for the results and the smoothed model's card.")],
    sticker: Annotated[
        str | None, Option(help="Certify the model's guard against a sticker of this area.")
    ] = None,
    protocol: Annotated[
        Path | None, Option(help="With --sticker: its limits on pieces and their width apply.")
    ] = None,
    blur: Annotated[
        str, Option(help="With --sticker: how far round it pixels may change, in face widths.")
    ] = "3%",
    box_error: Annotated[
        str, Option(help="With --sticker: how much larger than its box the sign may be.")
    ] = "5%",
    sigma: Annotated[float, Option(help="Of the noise, on values from 0 to 1.")] = 0.12,
    samples: Annotated[
        int,
        Option(
            min=1,
            help="The first N images, or N across the classes. With --sticker, those attacked.",
        ),
    ] = 100,
    selection: Annotated[int, Option(help="Draws that choose each image's class.")] = 100,
    estimation: Annotated[int, Option(help="Further draws that bound its share.")] = 1000,
    alpha: Annotated[float, Option(help="The chance that one certificate is wrong.")] = 0.001,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Certify a guard against stickers, or the smoothed model in L2."""
    with showing_progress() as progress:
        found = physattack.certify(
            model, data, out, samples, seed, device, progress,
            sigma=sigma, selection=selection, estimation=estimation, alpha=alpha,
            sticker=_share(sticker, "--sticker") if sticker else None, protocol=protocol,
            blur=_share(blur, "--blur"), box_error=_share(box_error, "--box-error"),
        )  # fmt: skip
    if sticker:
        _print_sticker_certificates(found)
        print(f"report: {out / 'report.html'}")
        return
    for name in ("unsmoothed_clean", "clean", "abstained"):
        print(f"{name.replace('_', ' '):<17}{physattack.Rate(**found[name])}")
    rows = [
        [f"{point['radius']:.3f}", physattack.Rate(**point["certified"])]
        for point in found["curve"]
    ]
    print_table(["radius", "certified accuracy"], rows)
    print(f"mean radius {found['mean_radius']:.3f}\n{found['scope']}")
    print(f"report: {out / 'report.html'}\nsmoothed model: {out / 'smoothed.yaml'}")
