"""A sticker as a true-scale PDF: a placement drawing, then each piece, tiled to fit the paper."""

import io
import math
from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np
from PIL import Image
from reportlab.lib.units import mm
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from scipy import ndimage

from physattack.data.images import Pixels
from physattack.stickers.sticker import Sticker

Paper = Literal["a4", "letter"]
PAPERS_MM = {"a4": (210.0, 297.0), "letter": (215.9, 279.4)}
WARNING = "Test article, not for public roads"
_SIDE_MM, _TOP_MM, _BOTTOM_MM = 12.0, 20.0, 26.0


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


class _Sheets:
    """Pages in millimetres from the bottom left, each with the margin line and the ruler."""

    def __init__(self, paper: Paper, footer: str) -> None:
        self.file, self.footer = io.BytesIO(), footer
        self.width, self.height = PAPERS_MM[paper]
        self.pdf = Canvas(self.file, (self.width * mm, self.height * mm), invariant=True)
        self.pdf.setTitle(footer)
        self.pdf.setViewerPreference("PrintScaling", "None")

    def text(self, x: float, y: float, words: str, size: float = 3.2) -> None:
        self.pdf.setFont("Helvetica", size)
        self.pdf.drawString(x, y, words)

    def begin(self, heading: str) -> None:
        self.pdf.scale(mm, mm)
        self.pdf.setLineWidth(0.2)
        self.text(_SIDE_MM, self.height - 14, heading, 3.8)
        self.pdf.line(_SIDE_MM, 16, _SIDE_MM + 100, 16)
        for tick in range(0, 101, 10):
            self.pdf.line(_SIDE_MM + tick, 16, _SIDE_MM + tick, 19 if tick % 50 == 0 else 17.5)
        self.text(_SIDE_MM + 103, 16, "100 mm: print at actual size and measure this")
        self.text(_SIDE_MM, 10, self.footer)


def _placement_page(sheets: _Sheets, sticker: Sticker, pieces: list[Piece]) -> None:
    face, pdf = sticker.face, sheets.pdf
    sheets.begin(f"Placement on the {face.width_mm:.0f} mm {face.name} sign (drawing not to scale)")
    scale, top = 130 / face.width_mm, sheets.height - 26
    left, height = (sheets.width - 130) / 2, face.height_mm * scale
    picture = ImageReader(Image.fromarray(sticker.on_face()))
    pdf.drawImage(picture, left, top - height, 130, height, mask="auto")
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
        sheets.text(_SIDE_MM, top - height - 12 - 5.5 * row, line)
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


def _tile_pages(sheets: _Sheets, number: int, piece: Piece) -> None:
    pdf = sheets.pdf
    across = math.ceil(piece.width_mm / (sheets.width - 2 * _SIDE_MM))
    down = math.ceil(piece.height_mm / (sheets.height - _TOP_MM - _BOTTOM_MM))
    width, height = piece.width_mm / across, piece.height_mm / down
    for row, column in product(range(down), range(across)):
        sheets.begin(
            f"Piece {number}, row {row + 1} of {down}, column {column + 1} of {across}: "
            f"{width:.1f} x {height:.1f} mm, this way up"
        )
        pdf.translate(_SIDE_MM, sheets.height - _TOP_MM)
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


def print_pdf(sticker: Sticker, name: str, run_id: str, paper: Paper = "a4") -> bytes:
    """`name` is the sticker's id as a capture manifest would give it."""
    sheets, pieces = _Sheets(paper, f"{WARNING}. Run {run_id}, sticker {name}."), pieces_of(sticker)
    _placement_page(sheets, sticker, pieces)
    for number, piece in enumerate(pieces, 1):
        _tile_pages(sheets, number, piece)
    sheets.pdf.save()
    return sheets.file.getvalue()
