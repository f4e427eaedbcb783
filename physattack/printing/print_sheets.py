"""A sticker as a true-scale PDF: a placement drawing, then each piece, tiled to fit the paper."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from scipy import ndimage

from physattack.data.images import Pixels
from physattack.printing.paper import BOTTOM_MM, SIDE_MM, TOP_MM, Paper, Sheets
from physattack.printing.printers import Printer
from physattack.signs.face import INCH_MM, Face
from physattack.stickers.sticker import Sticker

WARNING = "Test article, not for public roads"


@dataclass(frozen=True)
class Piece:
    """One connected part. Offsets run from the top left of the face's bounding box."""

    cells: Pixels
    left_mm: float
    top_mm: float
    width_mm: float
    height_mm: float


def pieces_of(sticker: Sticker) -> list[Piece]:
    numbers, _ = ndimage.label(sticker.cells[..., 3] > 0)
    (cell_width, cell_height), pieces = sticker.cell_mm, []
    for number, (rows, columns) in enumerate(ndimage.find_objects(numbers), 1):
        cells = sticker.cells[rows, columns] * (numbers[rows, columns] == number)[..., None]
        corner = columns.start * cell_width, rows.start * cell_height
        pieces.append(Piece(cells, *corner, cells.shape[1] * cell_width, len(cells) * cell_height))
    return pieces


def _size_of(face: Face) -> str:
    """In inches too, for a sign that was made in them."""
    sides_mm = np.array([face.width_mm, face.height_mm])
    inches = sides_mm / INCH_MM
    whole = np.allclose(inches, inches.round(), rtol=0, atol=0.01)
    return "{:.0f} x {:.0f} mm".format(*sides_mm) + " ({:.0f} x {:.0f} in)".format(*inches) * whole


def _placement_page(sheets: Sheets, sticker: Sticker, pieces: list[Piece]) -> None:
    face, pdf = sticker.face, sheets.pdf
    sheets.begin(f"Placement on the {_size_of(face)} {face.name} sign (not to scale)")
    scale, top = 130 / max(face.width_mm, face.height_mm), sheets.height - 26
    width, height = face.width_mm * scale, face.height_mm * scale
    left = (sheets.width - width) / 2
    picture = ImageReader(Image.fromarray(sticker.on_face()))
    pdf.drawImage(picture, left, top - height, width, height, mask="auto")
    pdf.lines([
        (left + x1 * scale, top - y1 * scale, left + x2 * scale, top - y2 * scale)
        for (x1, y1), (x2, y2) in zip(face.outline_mm, np.roll(face.outline_mm, 1, 0), strict=True)
    ])  # fmt: skip
    lines = [
        f"The sticker covers {sticker.area:.1%} of the face. Cut on the dashed lines, "
        "and butt the tiles of a piece edge to edge.",
        "Measure from the leftmost and the topmost point of the sign to the piece's own.",
        "",
    ]
    for number, piece in enumerate(pieces, 1):
        x, y = left + piece.left_mm * scale, top - piece.top_mm * scale
        pdf.setFillGray(1)
        pdf.circle(x, y, 2.6, fill=1)
        pdf.setFillGray(0)
        sheets.text(x - 0.9 * len(str(number)), y - 1.1, str(number))
        lines.append(
            f"Piece {number}: {piece.width_mm:.1f} x {piece.height_mm:.1f} mm, "
            f"{piece.left_mm:.1f} mm from the left and {piece.top_mm:.1f} mm from the top."
        )
    for row, line in enumerate(lines):
        sheets.text(SIDE_MM, top - height - 12 - 5.5 * row, line)
    pdf.showPage()


def _draw_piece(pdf: Canvas, piece: Piece) -> None:
    """With its top left corner at the origin."""
    rows, columns = piece.cells.shape[:2]
    width, height = piece.width_mm / columns, piece.height_mm / rows
    filled, edges = np.pad(piece.cells[..., 3] > 0, 1), []
    for row, column in np.argwhere(piece.cells[..., 3] > 0):
        left, top = column * width, -row * height
        right, bottom = left + width, top - height
        pdf.setFillColorRGB(*piece.cells[row, column, :3] / 255)
        pdf.rect(left, bottom, width, height, stroke=0, fill=1)
        sides = {
            (0, 1): (left, top, right, top),
            (2, 1): (left, bottom, right, bottom),
            (1, 0): (left, top, left, bottom),
            (1, 2): (right, top, right, bottom),
        }
        edges += [side for (r, c), side in sides.items() if not filled[row + r, column + c]]
    pdf.lines(edges)


def _covers(piece: Piece, top: float, bottom: float, left: float, right: float) -> bool:
    """Whether any of the piece lies in that part of its box, given in shares."""
    spans = zip(piece.cells.shape, ((top, bottom), (left, right)), strict=False)
    rows, columns = (slice(int(n * a + 1e-9), math.ceil(n * b - 1e-9)) for n, (a, b) in spans)
    return bool(piece.cells[rows, columns, 3].any())


def _tile_pages(sheets: Sheets, number: int, piece: Piece) -> None:
    pdf = sheets.pdf
    across = math.ceil(piece.width_mm / (sheets.width - 2 * SIDE_MM))
    down = math.ceil(piece.height_mm / (sheets.height - TOP_MM - BOTTOM_MM))
    width, height = piece.width_mm / across, piece.height_mm / down
    for row, column in product(range(down), range(across)):
        if not _covers(piece, row / down, (row + 1) / down, column / across, (column + 1) / across):
            continue
        sheets.begin(
            f"Piece {number}, row {row + 1} of {down}, column {column + 1} of {across}: "
            f"{width:.1f} x {height:.1f} mm, this way up"
        )
        pdf.translate(SIDE_MM, sheets.height - TOP_MM)
        pdf.setDash(2, 1.5)
        pdf.saveState()
        window = pdf.beginPath()
        window.rect(0, -height, width, height)
        pdf.clipPath(window, stroke=0)
        pdf.translate(-column * width, row * height)
        _draw_piece(pdf, piece)
        pdf.restoreState()
        pdf.rect(0, -height, width, height)
        pdf.showPage()


def _as_sent(sticker: Sticker, printer: Printer) -> Sticker:
    to_send = printer.to_send()
    colours = [
        [to_send.get(tuple(cell), cell) for cell in row] for row in sticker.cells[..., :3].tolist()
    ]
    return sticker.recoloured(np.array(colours, dtype=np.uint8))


def print_pdf(
    sticker: Sticker, name: str, run_id: str, paper: Paper = "a4", printer: Printer | None = None
) -> bytes:
    """`name` is the sticker's id as a capture manifest would give it.

    The pieces are drawn in the colours that `printer` has to be sent.
    """
    sheets = Sheets(paper, f"{WARNING}. Run {run_id}, sticker {name}.")
    _placement_page(sheets, sticker, pieces_of(sticker))
    for number, piece in enumerate(pieces_of(_as_sent(sticker, printer or Printer())), 1):
        _tile_pages(sheets, number, piece)
    return sheets.finished()
