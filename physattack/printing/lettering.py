"""A PDF canvas that writes any script, as text that can be searched and copied.

ReportLab neither joins letters nor writes from right to left, and cannot embed most fonts for
Chinese, Japanese and Korean. So matplotlib lays such words out, and they are drawn as outlines.
"""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby
from typing import Any, BinaryIO

from matplotlib.font_manager import get_font
from matplotlib.path import Path as Outline
from matplotlib.textpath import text_to_path
from reportlab.lib.units import mm
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.pdfmetrics import getRegisteredFontNames, registerFont, stringWidth
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import FILL_NON_ZERO, Canvas

from physattack.files import digest
from physattack.printing.fonts import DEJAVU, font_with, viewer_font_with

NO_FONT = (
    "No installed font had the boxed letters, so each has its Unicode number. "
    "Install a font for them, such as Noto."
)
_FONT = "DejaVu"
_INVISIBLE = 3  # a text rendering mode of PDF
_OUTLINE_EM = 100
_BOX_PITCH_EM = 1.25


def _has_font(character: str) -> bool:
    """Joiners and marks of direction need none."""
    return unicodedata.category(character) == "Cf" or font_with(character) is not None


def _is_plain(words: str) -> bool:
    """Whether DejaVu's letters, set one after another from the left, spell `words`."""
    return all(
        font_with(character) == DEJAVU
        and unicodedata.bidirectional(character) not in ("R", "AL", "AN", "NSM")
        and unicodedata.category(character) != "Cf"
        and ord(character) <= 0xFFFF
        for character in words
    )


@contextmanager
def _reading_as(pdf: Canvas, words: str) -> Iterator[None]:
    """Searching and copying find `words`, whatever text is drawn inside."""
    pdf.addLiteral(
        f"/Span << /ActualText <feff{words.encode('utf-16-be', 'replace').hex()}> >> BDC"
    )
    yield
    pdf.addLiteral("EMC")


def _hold_the_place(pdf: Canvas, width: float) -> None:
    """Invisible text, which gives a viewer something to select and to highlight."""
    text = pdf.beginText()
    text.setFont(_FONT, 1)
    text.setTextRenderMode(_INVISIBLE)
    text.setHorizScale(100 * width / stringWidth("?", _FONT, 1))
    text.textOut("?")
    pdf.drawText(text)


# Each kind of run is one em high, starts at the origin, and knows its width in ems.
class _PlainRun:
    def __init__(self, words: str) -> None:
        self.words = words
        self.width = stringWidth(words, _FONT, 1)

    def draw(self, pdf: Canvas) -> None:
        pdf.setFont(_FONT, 1)
        pdf.drawString(0, 0, self.words)


class _OutlinedRun:
    def __init__(self, words: str) -> None:
        self.words = words
        files = dict.fromkeys([DEJAVU, *filter(None, map(font_with, words))])
        font = get_font(list(files))
        font.set_size(_OUTLINE_EM, 72)
        placed, glyphs, _ = text_to_path.get_glyphs_with_font(font, words)
        self.outlines: list[Any] = [  # matplotlib's stubs misdescribe its paths
            Outline((glyphs[name][0] + (x, y)) / _OUTLINE_EM, glyphs[name][1])
            for name, x, y, _ in placed
            if len(glyphs[name][0])
        ]
        ink_ends = max((outline.vertices[:, 0].max() for outline in self.outlines), default=0)
        self.width = ink_ends + stringWidth(words[len(words.rstrip()) :], _FONT, 1) + 0.05

    def _fill_outlines(self, pdf: Canvas) -> None:
        path = pdf.beginPath()
        for outline in self.outlines:
            for curve, code in outline.iter_bezier(simplify=False):
                points = curve.control_points
                if code == Outline.MOVETO:
                    path.moveTo(*points[0])
                elif code == Outline.CURVE3:  # PDF has cubic curves only
                    controls = (points[[0, 2]] + 2 * points[1]) / 3
                    path.curveTo(*controls.ravel(), *points[2])
                elif code == Outline.CURVE4:
                    path.curveTo(*points[1:].ravel())
                else:
                    path.lineTo(*points[-1])
        if self.outlines:
            pdf.drawPath(path, stroke=0, fill=1, fillMode=FILL_NON_ZERO)

    def draw(self, pdf: Canvas) -> None:
        form = digest(self.words)[:16]  # a shot list repeats a device's name on every page
        if not pdf.hasForm(form):
            pdf.beginForm(form, -1, -2, self.width + 1, 2)
            self._fill_outlines(pdf)
            pdf.endForm()
        pdf.doForm(form)
        with _reading_as(pdf, self.words):
            _hold_the_place(pdf, self.width)


class _BoxedRun:
    """Characters that no font here has: each is a box over its code point."""

    def __init__(self, words: str) -> None:
        self.words = words
        self.width = _BOX_PITCH_EM * len(words)

    def draw(self, pdf: Canvas) -> None:
        with _reading_as(pdf, self.words):
            # Viewers place the words at the first text inside, or at the last.
            pdf.saveState()
            _hold_the_place(pdf, self.width)
            pdf.restoreState()
            self._draw_boxes(pdf)
            _hold_the_place(pdf, self.width)

    def _draw_boxes(self, pdf: Canvas) -> None:
        pdf.setLineWidth(0.03)
        for place, character in enumerate(self.words):
            if character == " ":
                continue
            centre = (place + 0.5) * _BOX_PITCH_EM
            pdf.rect(centre - 0.54, -0.14, 1.08, 1.08)
            pdf.setFont(_FONT, 0.38)
            pdf.drawCentredString(centre, -0.5, f"{ord(character):04X}")
            if font := viewer_font_with(character):
                if font not in getRegisteredFontNames():
                    registerFont(UnicodeCIDFont(font))
                pdf.setFont(font, 0.95)
                pdf.drawCentredString(centre, 0.04, character)


@lru_cache(256)
def _runs(words: str) -> list[_PlainRun | _OutlinedRun | _BoxedRun]:
    runs: list[_PlainRun | _OutlinedRun | _BoxedRun] = []
    for has_font, characters in groupby(words, _has_font):
        part = "".join(characters)
        if not has_font:
            runs.append(_BoxedRun(part))
        elif part == " " and runs:  # some viewers drop a run that is only a space
            runs[-1] = _BoxedRun(runs[-1].words + part)
        else:
            runs.append(_PlainRun(part) if _is_plain(part) else _OutlinedRun(part))
    return runs


class LetteredCanvas(Canvas):
    def __init__(self, file: BinaryIO, width_mm: float, height_mm: float) -> None:
        if _FONT not in getRegisteredFontNames():
            registerFont(TTFont(_FONT, DEJAVU))
        super().__init__(file, (width_mm * mm, height_mm * mm), invariant=True)
        self._noted_pages: set[int] = set()

    def write(self, x: float, y: float, words: str, size: float, max_width: float) -> None:
        """One line, in smaller letters if it would be wider than `max_width`."""
        words = " ".join(unicodedata.normalize("NFC", words).splitlines()).replace("\t", " ")
        runs = _runs(words)
        if (width := sum(run.width for run in runs)) * size > max_width:
            size = max_width / width
        for run in runs:
            self.saveState()
            self.translate(x, y)
            self.scale(size, size)
            run.draw(self)
            self.restoreState()
            x += run.width * size
        if any(isinstance(run, _BoxedRun) for run in runs):
            self._note_the_missing_font()

    def _note_the_missing_font(self) -> None:
        if self.getPageNumber() not in self._noted_pages:
            self._noted_pages.add(self.getPageNumber())
            self.saveState()
            self.resetTransforms()
            self.setFont(_FONT, 2.4 * mm)
            self.drawString(12 * mm, 5.5 * mm, NO_FONT)
            self.restoreState()
