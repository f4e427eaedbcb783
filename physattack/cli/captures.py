"""Commands for a day in the field: plan it, import its photos, and check the manifest."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import physattack
from physattack.cli.options import MANY, AsJson, numbers, pairs, words
from physattack.cli.terminal import showing_progress
from physattack.errors import InputError

Manifest = Annotated[Path, Argument(help="A capture manifest (CSV).")]
RunDir = Annotated[Path, Argument(help="The run whose sticker is printed.")]


def plan(
    run_dir: Annotated[
        Path, Argument(help="The run whose sticker is printed, or a case's folder.")
    ],
    out: Annotated[Path | None, Option(help="The folder; by default RUN_DIR-field.")] = None,
    device: Annotated[list[str] | None, Option(help=f"A camera's name. {MANY}")] = None,
    route: Annotated[list[str] | None, Option(help=f"By default three. {MANY}")] = None,
    printer: Annotated[list[str] | None, Option(help=MANY)] = None,
    weather: Annotated[list[str] | None, Option(help=MANY)] = None,
    distance: Annotated[list[str] | None, Option(help=f"By default 10,20,35 m. {MANY}")] = None,
    angle: Annotated[list[str] | None, Option(help=f"By default 0,20 degrees. {MANY}")] = None,
    clips: Annotated[int, Option(min=0, max=20, help="Drives past each sign, for fusion.")] = 0,
    sessions: Annotated[
        int | None, Option(min=1, help="By default, enough to get below the threshold.")
    ] = None,
    top: Annotated[int, Option(min=1, help="Of a case, the stickers most worth printing.")] = 3,
) -> None:
    """Write a printable shot list, and a manifest to fill in."""
    from physattack.gate.case_record import is_case

    lists = {
        "devices": words(device), "routes": words(route), "printers": words(printer),
        "weathers": words(weather), "distances_m": numbers(distance, "--distance"),
        "angles_deg": numbers(angle, "--angle"),
    }  # fmt: skip
    out = out or Path(f"{run_dir.resolve()}-field")
    given: dict[str, Any] = {name: values for name, values in lists.items() if values}
    given |= {"clips": clips, "sessions": sessions}
    if not is_case(run_dir):
        _plan_one(run_dir, out, given)
        return
    case = physattack.open_case(run_dir)
    if not (claims := case.record.worth_printing[:top]):
        raise InputError(
            f"{run_dir}: no sticker of this case ever succeeded, so none is worth printing."
        )
    for rank, claim in enumerate(claims, 1):
        folder = case.inside(claim.run or "")
        print(f"{rank}. {claim.name}. Its sticker is {folder / 'patch' / 'print.pdf'}.")
        _plan_one(folder, out / f"{rank}-{folder.name}", given)


def _plan_one(run_dir: Path, out: Path, given: dict[str, Any]) -> None:
    from physattack.captures.manifest import read_manifest
    from physattack.evidence.verdicts import groups_needed

    run = physattack.open_run(run_dir)
    shots = read_manifest(physattack.plan_captures(run, out, **given))
    threshold = run.protocol.acceptance.success
    print(f"{len(shots)} shots in {len({shot.session for shot in shots})} sessions.")
    print(
        f"Getting below {threshold:.0%} takes {groups_needed(threshold)} sessions with no success."
    )
    print(
        f"Print {out / 'shots.pdf'}. Put the photos into {out}, then: physattack captures import "
        f"{out}"
    )


def rehearse(run_dir: RunDir, manifest: Manifest) -> None:
    """Fill a plan with simulated pictures, to try the way to the report with no print."""
    with showing_progress() as progress:
        count = physattack.rehearse(run_dir, manifest, progress=progress)
    print(f"Simulated {count} shots. Use them with: --set data.captures={manifest}")


def import_(
    folder: Annotated[Path, Argument(help="Photos and clips, and any files of boxes.")],
    manifest: Annotated[
        Path | None, Option("--manifest", "--out", help="By default FOLDER/manifest.csv.")
    ] = None,
    sign: Annotated[str | None, Option(help="The class to look for.")] = None,
    values: Annotated[
        list[str] | None,
        Option("--set", metavar="COLUMN=VALUE", help="Fill empty cells. Repeatable."),
    ] = None,
    names: Annotated[
        list[str] | None,
        Option("--map", metavar="NAME=CLASS", help="A labelling tool's class. Repeatable."),
    ] = None,
    boxes: Annotated[
        list[Path] | None, Option(help="A file or folder of boxes outside FOLDER. Repeatable.")
    ] = None,
    in_order: Annotated[
        bool, Option("--in-order", help="Give new files to a plan's shots in the order taken.")
    ] = False,
    model: Annotated[str | None, Option(help="A card, for its classes only.")] = None,
    classes: Annotated[
        str | None, Option(help="In place of a card: gtsrb, us or a catalogue.")
    ] = None,
    artwork: Annotated[Path | None, Option(help="An SVG or PNG of the sign's face.")] = None,
    size_mm: Annotated[float | None, Option(help="The sign's width.")] = None,
) -> None:
    """Build or update a manifest. Originals and your own edits are never changed."""
    cells = {c.lower(): value for c, value in pairs(values, "--set").items()} | (
        {"sign": sign} if sign else {}
    )
    with showing_progress() as progress:
        found = physattack.import_captures(
            folder, manifest, cells, pairs(names, "--map"), boxes or (), in_order, model, artwork,
            size_mm, progress, classes=classes,
        )  # fmt: skip
    for file, reason in found.problems:
        print(f"{file}: {reason}")
    print(found.file_tally.summary("Files"))
    if found.label_tally.found:
        print(found.label_tally.summary("Labels"))
    print(
        f"{found.files} photos and clips, {found.decoded} decoded; "
        f"{found.rows} rows in {found.manifest}"
    )
    print(", ".join(f"{name}: {count}" for name, count in found.counts.items() if count))
    for sheet in found.sheets:
        print(f"Check the boxes on {sheet}. Where a doubtful one is right, set its review to ok.")
    if found.empty:
        empty = ", ".join(f"{column} ({count})" for column, count in found.empty.items())
        print(f"Still empty: {empty}. Edit the manifest, or use --set COLUMN=VALUE.")


def check(manifest: Manifest, as_json: AsJson = False) -> None:
    """Read a capture manifest and its files' headers, and show each row as it was understood."""
    from physattack.captures.manifest import read_manifest

    captures = read_manifest(manifest)
    if as_json:
        print(json.dumps([capture.as_read() for capture in captures], indent=2))
        return
    for c in captures:
        said = f"{c.sign}, sticker {c.sticker}, {c.device}, route {c.route}"
        print(f"{c.file or c.shot}: {said}, {c.problem or f'box {c.box}'}")
    print(f"{len(captures)} rows, of which {sum(bool(c.problem) for c in captures)} cannot be used")
