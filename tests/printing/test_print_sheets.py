import struct

import numpy as np
import pypdfium2
import pytest
from PIL import Image, ImageCms

import physattack
from physattack.errors import InputError
from physattack.heldout.simulation import simulated_drives
from physattack.printing.print_sheets import print_pdf
from physattack.printing.printers import Printer, printer_from_icc
from physattack.signs.faces import FACES
from physattack.stickers.sticker import Sticker
from tests.samples import command

BLUE, PX_PER_MM = (0, 160, 220), 6


def block(rows, columns):
    cells = np.zeros((32, 32, 4), np.uint8)
    cells[10 : 10 + rows, 8 : 8 + columns] = (*BLUE, 255)
    return Sticker(FACES["stop"], cells)


def pages(pdf):
    scale = PX_PER_MM * 25.4 / 72
    return [
        np.array(page.render(scale).to_pil().convert("RGB")) for page in pypdfium2.PdfDocument(pdf)
    ]


def extent_mm(mask):
    return np.array([np.ptp(np.flatnonzero(mask.any(axis))) + 1 for axis in (0, 1)]) / PX_PER_MM


@pytest.mark.parametrize(("paper", "size_mm"), [("a4", (297, 210)), ("letter", (279.4, 215.9))])
def test_the_rasterised_tiles_add_up_to_true_size(paper, size_mm):
    _, *tiles = pages(print_pdf(block(12, 15), "id", "run", paper))
    assert np.array(tiles[0].shape[:2]) / PX_PER_MM == pytest.approx(size_mm, abs=0.5)
    assert len(tiles) == 6
    for tile in tiles:
        assert extent_mm((tile == BLUE).all(2)) == pytest.approx(
            [15 * 900 / 32 / 3, 12 * 900 / 32 / 2], abs=0.5
        )
    ruler = tiles[0][-17 * PX_PER_MM : -15 * PX_PER_MM, : 114 * PX_PER_MM].min(2) < 200
    assert extent_mm(ruler)[0] == pytest.approx(100, abs=0.5)


def test_every_page_names_the_run_and_carries_the_warning():
    for page in pypdfium2.PdfDocument(print_pdf(block(2, 2), "<b>id", "run-7")):
        assert (
            "not for public roads. Run run-7, sticker <b>id."
            in page.get_textpage().get_text_range()
        )


def test_a_measured_printer_is_sent_the_colour_that_gives_the_ink():
    tile = pages(
        print_pdf(block(2, 2), "id", "run", printer=Printer("", (BLUE,), ((0, 255, 255),)))
    )[1]
    assert tile[40 * PX_PER_MM, 40 * PX_PER_MM].tolist() == [0, 255, 255]


def test_an_icc_profile_limits_the_gamut(tmp_path):
    """sRGB, with its three primaries pulled halfway to their mean."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    places = [
        struct.unpack_from(">I", profile, profile.index(tag) + 4)[0] + 8
        for tag in (b"rXYZ", b"gXYZ", b"bXYZ")
    ]
    primaries = np.array([struct.unpack_from(">3i", profile, place) for place in places])
    for place, pulled in zip(places, (primaries + primaries.mean(0)) / 2, strict=True):
        struct.pack_into(">3i", profile, place, *pulled.astype(int))
    (tmp_path / "dull.icc").write_bytes(profile)
    inks = np.array(printer_from_icc(tmp_path / "dull.icc").inks)
    assert len(inks) > 400
    assert inks[np.ptp(inks, axis=1).argmax()].min() == pytest.approx(
        113, abs=3
    )  # a sixth, encoded
    (tmp_path / "dull.icc").write_bytes(profile[:100])
    with pytest.raises(InputError, match="not a usable ICC profile"):
        printer_from_icc(tmp_path / "dull.icc")


def test_a_saved_sticker_applies_to_a_photo_as_the_real_thing_would_look(tmp_path):
    sticker, drive = block(8, 10), simulated_drives(2, 2)[1]
    sticker.save(tmp_path / "s.png")
    clean, truth = (
        list(drive.shots(sticker.face, art, 14))[-1].photo
        for art in (sticker.face.draw(512), sticker.on_face())
    )
    Image.fromarray(clean.pixels).save(tmp_path / "photo.png")
    assert (
        command(
            "apply",
            tmp_path / "s.png",
            tmp_path / "photo.png",
            "--box",
            *clean.box,
            "--out",
            tmp_path / "o.png",
        )
        == 0
    )
    before, after = (
        np.abs(image - truth.pixels.astype(int)).mean()
        for image in (clean.pixels, np.array(Image.open(tmp_path / "o.png")))
    )
    assert after < 0.25 * before

    Image.open(tmp_path / "s.png").rotate(90).save(tmp_path / "s.png")
    with pytest.raises(InputError, match="changed since it was saved"):
        physattack.Sticker.load(tmp_path / "s.png")
