import math

import numpy as np
import pytest
from PIL import Image

import physattack
from physattack.errors import InputError
from physattack.signs.artwork import face_from_artwork
from physattack.signs.faces import FACES
from tests.samples import quick_settings

RING = """<svg xmlns="http://www.w3.org/2000/svg" width="30mm" height="20mm" viewBox="0 0 150 100">
<circle cx="60" cy="50" r="35" fill="none" stroke="#c00" stroke-width="10"/></svg>"""


def test_an_svg_is_cut_to_its_sign_and_its_unpainted_inside_is_white(tmp_path):
    (tmp_path / "ring.svg").write_text(RING)
    face = face_from_artwork(tmp_path / "ring.svg", "no_vehicles", 420)
    assert (face.height_mm, face.area_mm2) == pytest.approx((420, math.pi * 210**2), rel=0.01)
    assert face.inks == [(255, 255, 255), (204, 0, 0)]
    with pytest.raises(InputError, match="420 mm high, not 600"):
        face_from_artwork(tmp_path / "ring.svg", "no_vehicles", 420, 600)


@pytest.mark.parametrize("text", ["<svg", RING.replace("#c00", "none")])
def test_a_broken_or_empty_drawing_is_refused(tmp_path, text):
    (tmp_path / "bad.svg").write_text(text)
    with pytest.raises(InputError, match=r"bad\.svg"):
        face_from_artwork(tmp_path / "bad.svg", "a", 600)


@pytest.mark.slow
def test_the_chain_takes_the_users_own_sign_and_profiles(gtsrb, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(FACES["yield"].draw(300)).save("sign.png")
    (tmp_path / "cam.yaml").write_text("focal_length_px: 1800\njpeg_quality: [70, 80]")
    (tmp_path / "mist.yaml").write_text("Visibility_m: 300; 500")
    (tmp_path / "inks.yaml").write_text("inks: [black, white, '#0050c8']")
    own = {
        "asset.sign": "yield", "asset.artwork": "sign.png", "asset.size_mm": 630,
        "data.tracks": None, "camera.devices": "cam.yaml",
        "camera.weathers": ["Low sun", "mist.yaml"],
        "patch.printer": "inks.yaml", "patch.steps": 10,
    }  # fmt: skip
    run = physattack.demo("run", stages=["validate"], settings=quick_settings(gtsrb) | own)
    (tmp_path / "sign.png").unlink()
    sticker = run.sticker()
    assert (sticker.face.width_mm, run.findings["validate"].rates["clean"].value) == (630, 1)
    assert set(map(tuple, sticker.cells[sticker.cells[..., 3] > 0, :3].tolist())) <= {
        (0, 0, 0),
        (255, 255, 255),
        (0, 80, 200),
    }
    assert np.all(sticker.face.draw(*sticker.rgba.shape[1::-1])[..., 3] >= sticker.rgba[..., 3])


@pytest.mark.real_data
def test_every_official_drawing_loads(real_data):
    for path in sorted((real_data / "artwork").iterdir()):
        face = face_from_artwork(path, path.stem, 600)
        assert 0.45 < face.area_mm2 / face.width_mm / face.height_mm < 0.86, path
        assert 2 <= len(face.inks) <= 6, path
