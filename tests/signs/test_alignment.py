"""The pose, light and blur that are fitted to a photo, and the memory of earlier fits."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from physattack.attacks.camera.conditions import ViewingRanges
from physattack.attacks.camera.rendering import CameraModel
from physattack.attacks.camera.rng import Rng
from physattack.attacks.camera.scenes import photo_scenes
from physattack.data.codecs.images import to_pixels
from physattack.data.photos import Photo
from physattack.heldout.compositing import composite
from physattack.models.preprocessing.steps import Preprocessing
from physattack.signs import alignment, ink_fit
from physattack.signs.face_changes import FaceChange
from physattack.signs.faces import FACES


def test_only_the_same_pixels_box_face_and_mask_share_a_fit(monkeypatch):
    monkeypatch.setattr(alignment, "_align_batch", lambda photos, *_: [object() for _ in photos])
    stop, photo = FACES["stop"], Photo("a", np.full((9, 9, 3), 201, np.uint8), 0)
    first = alignment.align([photo], stop)
    assert alignment.align([replace(photo, name="b", pixels=photo.pixels.copy())], stop) == first
    others = [
        alignment.align([replace(photo, pixels=photo.pixels + 1)], stop),
        alignment.align([replace(photo, box=(0, 0, 9, 9))], stop),
        alignment.align([photo], FACES["yield"]),
        alignment.align([photo], stop, np.eye(32, dtype=bool)),
    ]
    alignment._remembered.cache_clear()
    assert first not in others


def covered_sign(cover, blur):
    """A stop sign of 120 pixels on a grey wall, which the drawn face fits badly."""
    face = FACES["stop"].draw(120)
    if cover == "snow":
        flakes = np.random.default_rng(0).random((12, 20)) < 0.5
        face[:72, :, :3][np.kron(flakes, np.ones((6, 6), bool))] = 255
    else:
        face = cv2.warpAffine(face, cv2.getRotationMatrix2D((60, 60), 30, 1), (120, 120))
    pixels = np.where(face[..., 3:] > 127, face[..., :3], np.uint8(120))
    pixels = np.pad(pixels, ((12, 12), (12, 12), (0, 0)), constant_values=120)
    return Photo("a", cv2.GaussianBlur(pixels, (0, 0), 120 * blur), 0, (12, 12, 132, 132))


@pytest.mark.parametrize("cover", ["snow", "tilt"])
@pytest.mark.parametrize("blur", [0.005, 0.015, 0.03])
def test_a_misfit_of_the_face_is_not_taken_for_blur(cover, blur):
    (placement,) = alignment.align([covered_sign(cover, blur)], FACES["stop"])
    assert 0.5 * blur <= placement.blur <= 1.6 * blur


def test_black_stays_dark_on_a_red_sign_that_cannot_be_fitted():
    (placement,) = alignment.align([covered_sign("tilt", 0.005)], FACES["stop"])
    assert not placement.fitted and placement.black.max() < 0.2


LIMIT = FACES["speed_limit_30"]
TRUE_POSE = np.eye(2, 3) * 120 / 180


def limit_sign(shade=1.0, shift_px=0):
    """A sign of 120 pixels in a photo of 180, with its left half shaded."""
    drawn = np.pad(LIMIT.draw(120), ((30, 30), (30, 30), (0, 0)))
    pixels = np.where(drawn[..., 3:] > 127, drawn[..., :3], 120.0)
    pixels[:, :90] *= shade
    return Photo("a", pixels.astype(np.uint8), 0, (30 + shift_px, 30, 150 + shift_px, 150))


@pytest.mark.parametrize(("shift_px", "shade"), [(18, 1.0), (-18, 1.0), (6, 0.35)])
def test_the_pose_is_found_from_a_loose_box_and_under_a_shadow(shift_px, shade):
    (placement,) = alignment.align([limit_sign(shade, shift_px)], LIMIT)
    assert placement.affine == pytest.approx(TRUE_POSE, abs=0.03)


def in_second_renderer(photo, placement):
    paper = FaceChange.of_rgba(np.full((32, 32, 4), 255, np.uint8))
    return composite(photo, placement, paper).pixels


def in_the_search(photo, placement):
    scenes = photo_scenes([photo], [placement], LIMIT, 180, torch.device("cpu"))
    ranges = ViewingRanges(paper_brightness=(1, 1), box_error=0)
    camera = CameraModel(LIMIT, Preprocessing((180, 180)), ranges, as_taken=1)
    return to_pixels(camera.views(scenes, torch.ones(1, 4, 32, 32), Rng.seeded(0))[0])


@pytest.mark.parametrize("render", [in_second_renderer, in_the_search])
@pytest.mark.parametrize("shade", [1, 0.8, 0.2])
def test_white_paper_takes_the_light_of_its_own_side_of_a_shadow(render, shade):
    photo = limit_sign(shade)
    pixels, white = render(photo, alignment.align([photo], LIMIT)[0]), photo.pixels.max()
    assert pixels[60:120, 50:80].mean() == pytest.approx(shade * white, rel=0.07)
    assert pixels[60:120, 100:130].mean() == pytest.approx(white, rel=0.07)


def test_a_thin_line_that_blur_hides_does_not_put_the_inks_out_of_order():
    inks = torch.tensor([[1.0] * 3, [0.0] * 3, [0.3] * 3])
    black = torch.linspace(0, 0.4, 50)
    grey = black / 10 + 1e-3 * torch.arange(50).cos()
    shares = torch.stack([1 - black - grey, black, grey], 1)
    seen = shares @ inks - 0.2 * torch.arange(50).cos()[:, None]
    assert ink_fit.fit_inks(seen, shares, torch.ones(50, 1))[0][1].min() > 1
    assert ink_fit.inks_in_order(seen[None], shares, torch.ones(50, 1), inks)


@pytest.mark.parametrize("centre", [(115, 65), (70, 110), (110, 110)])
def test_a_glint_is_not_taken_for_the_legend(centre):
    photo, (rows, columns) = limit_sign(), np.mgrid[:180, :180]
    glint = 255 * np.exp(-((columns - centre[0]) ** 2 + (rows - centre[1]) ** 2) / (2 * 14**2))
    pixels = (0.15 * photo.pixels + glint[..., None]).clip(0, 255).astype(np.uint8)
    (placement,) = alignment.align([replace(photo, pixels=pixels)], LIMIT)
    assert placement.affine == pytest.approx(TRUE_POSE, abs=0.06)


def photo_of(sign, light, blur_px=1.5):
    """A sign that is 120 pixels wide, lit by a function of its pixels, then blurred and clipped."""
    drawn = np.pad(FACES[sign].draw(120, 120), ((30, 30), (30, 30), (0, 0)))
    pixels = light(np.where(drawn[..., 3:] > 127, drawn[..., :3], 120.0))
    pixels = cv2.GaussianBlur(pixels, (0, 0), blur_px).clip(0, 255).astype(np.uint8)
    return Photo("a", pixels, 0, (30, 30, 150, 150))


ROWS, COLUMNS = np.mgrid[:180, :180][..., None]
UNEVEN = {
    "left shadow": lambda pixels: pixels * np.where(COLUMNS < 90, 0.4, 0.9),
    "right shadow": lambda pixels: pixels * np.where(COLUMNS > 90, 0.4, 0.9),
    "flare": lambda pixels: 0.5 * pixels + 130 * np.exp(-((COLUMNS - 150) ** 2) / 3000),
}


@pytest.mark.parametrize("light", UNEVEN)
@pytest.mark.parametrize("sign", ["no_entry", "yield"])
def test_the_lit_half_of_a_sign_is_not_taken_for_the_whole(sign, light):
    (placement,) = alignment.align([photo_of(sign, UNEVEN[light])], FACES[sign])
    # The flare also washes out the rim, from which the height of a no entry is found.
    assert placement.affine == pytest.approx(TRUE_POSE, abs=0.1 if light == "flare" else 0.04)


@pytest.mark.parametrize(
    ("sign", "gain"), [("no_entry", 1.4), ("no_entry", 1.8), ("stop", 1.8), ("speed_limit_30", 1.4)]
)
def test_overexposure_is_not_taken_for_haze_or_sharpness(sign, gain):
    photo = photo_of(sign, lambda pixels: gain * pixels, blur_px=3.1)
    (placement,) = alignment.align([photo], FACES[sign])
    assert placement.white.mean() == pytest.approx(gain, rel=0.12)
    assert placement.black.mean() < 0.12
    assert placement.blur == pytest.approx(3.1 / 120, rel=0.25)


@pytest.mark.parametrize(("gain", "fitted"), [(0.9, True), (2.2, False)])
def test_a_sign_that_is_badly_overexposed_is_not_fitted(gain, fitted):
    photo = photo_of("priority_road", lambda pixels: gain * pixels, blur_px=3)
    assert alignment.align([photo], FACES["priority_road"])[0].fitted == fitted
