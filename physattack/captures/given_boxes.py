"""Boxes that people drew or typed: into the manifest's rows, checked where they may be astray."""

from collections.abc import Sequence
from dataclasses import dataclass

from physattack.captures.editor import Cells
from physattack.captures.imported_file import ImportedFile
from physattack.captures.inspection import Inspector
from physattack.data.codecs.metadata import Metadata
from physattack.data.files.tables import CORNERS, Box
from physattack.datasets.boxes.labels import Label
from physattack.errors import InputError
from physattack.locator.locating import overlap

_SAME_BOX = 0.5
_STILL_ON_IT = 0.3  # the overlap below which the follower has left a drawn box


@dataclass(frozen=True)
class GivenBox:
    """A label on the upright picture. `rejected` is its other reading, if it has one."""

    label: Label
    sign: str
    box: Box
    as_stored: bool
    rejected: Box | None
    doubt: str | None


def _turned(photo: Metadata) -> str:
    return f"the picture is stored turned (orientation {photo.orientation})"


def _place(
    file: ImportedFile, label: Label, sign: str, photo: Metadata, inspector: Inspector
) -> GivenBox:
    readings = label.readings(photo)
    candidates, doubt = list(readings.values()), None
    box = candidates[0]
    if photo.orientation != 1 and (face := file.settings.likeness(sign)):
        if chosen := inspector.check(file.name, file.path, candidates, label.frame, face):
            box = chosen
        else:
            doubt = f"{_turned(photo)}, and it does not show which way its {sign} was boxed."
    elif len(set(candidates)) > 1 and not label.known_upright(photo):
        doubt = f"{_turned(photo)}, and '{sign}' has no face to check its box by."
    as_stored = next(way for way, own in readings.items() if own == box)
    rejected = next((own for own in candidates if own != box), None)
    return GivenBox(label, sign, box, as_stored, rejected, doubt)


def _has_box(file: ImportedFile, row: Cells, box: Box | None, frame: int | None) -> bool:
    view = file.editor.view(row)
    own, same_frame = view.box(), int(view.number("frame") or 0) == (frame or 0)
    return bool(own and box and same_frame and overlap(box, own) > _SAME_BOX)


def _supersedes(file: ImportedFile, placed: GivenBox, row: Cells) -> bool:
    """Whether the label is for the same sign as the row's box, which an earlier import wrote."""
    if placed.sign != file.sign_of(row):
        return False
    if placed.label.frame is not None:  # a clip has one row for each class
        return True
    boxes = [placed.box] if placed.doubt else [placed.box, placed.rejected]
    return any(_has_box(file, row, box, None) for box in boxes)


def _take_back_superseded(file: ImportedFile, placements: Sequence[GivenBox]) -> None:
    """A label replaces a box that the locator found, or that was read from it in another way."""
    for row in file.rows:
        if file.editor.view(row).box() in [placed.box for placed in placements]:
            continue
        if file.wrote(row, ["review"]) and any(_supersedes(file, own, row) for own in placements):
            file.take_back(row, [*CORNERS, "frame"])


def _row_for(file: ImportedFile, placed: GivenBox, may_add: bool) -> Cells | str:
    """A label gives its box to a row of its class, or adds one. Otherwise: why it has no row."""
    sign, frame = placed.sign, placed.label.frame
    for row in file.rows:
        if _has_box(file, row, placed.box, frame):
            return row if file.sign_of(row) in ("", sign) else "its row names another class"
    values = {"sign": sign, **dict(zip(CORNERS, placed.box, strict=True)), "frame": frame}
    for row in file.rows:
        if not file.editor.view(row).box() and file.sign_of(row) in ("", sign):
            file.take_back(row, ["frame"])
            file.fill(row, values)
            return row if _has_box(file, row, placed.box, frame) else "its row was edited"
    wanted = file.settings.values.get("sign")
    if wanted and (file.settings.class_of(wanted) or wanted) != sign:
        return f"not a {wanted}"
    if not may_add:
        return "its picture's rows have other boxes or classes"
    return file.offer(f"{sign} {placed.box}", values) or "its row was edited or deleted"


def _check_track(
    file: ImportedFile, row: Cells, placed: GivenBox, photo: Metadata, inspector: Inspector
) -> None:
    """A track's first box starts the follower, and its other boxes test it."""
    box, label = file.editor.view(row).box(), placed.label
    followed = dict(inspector.search(file.name, file.path, box, label.frame, None).followed)
    astray = []
    for frame, drawn in label.key_frames:
        upright = label.placed(drawn, photo, placed.as_stored)
        if upright and frame in followed and overlap(upright, followed[frame]) < _STILL_ON_IT:
            astray.append(frame)
    if astray:
        file.doubt(row, f"the sign was followed away from its track's box on frame {astray[0]}.")


def apply_labels(
    file: ImportedFile, labels: Sequence[Label], photo: Metadata, inspector: Inspector
) -> dict[Label, str | None]:
    """Returns why each label was skipped, or None where it was used."""
    outcomes: dict[Label, str | None] = {}
    placements = []
    for label in labels:
        if (sign := file.settings.class_of(label.name)) is None:
            file.problem(f"unknown class '{label.name}'. Map it: --map '{label.name}=CLASS'.")
            outcomes[label] = f"unknown class '{label.name}'"
            continue
        try:
            label.readings(photo)
        except InputError as error:
            file.problem(str(error))
            outcomes[label] = "it does not fit its picture"
            continue
        placements.append(_place(file, label, sign, photo, inspector))
    _take_back_superseded(file, placements)
    may_add = not file.rows or bool(file.record.offered)  # only beside rows that we added
    for placed in sorted(placements, key=lambda own: own.box[1] - own.box[3]):  # tallest first
        row = _row_for(file, placed, may_add)
        if isinstance(row, str):
            outcomes[placed.label] = row
            continue
        outcomes[placed.label] = None
        file.take_back(row, ["review"])  # an earlier import's doubt may be settled now
        if placed.doubt:
            file.doubt(row, placed.doubt)
        elif placed.label.key_frames:
            _check_track(file, row, placed, photo, inspector)
    return outcomes


def check_typed_box(file: ImportedFile, row: Cells, photo: Metadata, inspector: Inspector) -> None:
    """A box may have been copied from a viewer that does not turn pictures. It is never moved."""
    view, sign = file.editor.view(row), file.sign_of(row)
    if photo.orientation == 1 or view.text("review") or file.wrote(row, CORNERS):
        return
    if (box := view.box()) is None or (face := file.settings.likeness(sign)) is None:
        return
    frame = int(view.number("frame") or 0)
    inside = min(box) >= 0 and box[2] <= photo.width and box[3] <= photo.height
    if not inside or inspector.check(file.name, file.path, [box], frame, face) is None:
        file.doubt(row, f"{_turned(photo)}, and its box shows no {sign} once it is upright.")
