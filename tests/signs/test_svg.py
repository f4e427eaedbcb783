import base64

import pytest
from PIL import Image

from physattack.errors import InputError
from physattack.signs.artwork import face_from_artwork

DISC = '<circle cx="50" cy="50" r="48" fill="red"/>'


def face_of(folder, body):
    (path := folder / "face.svg").write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" '
        f'viewBox="0 0 100 100">{body}</svg>'
    )
    return face_from_artwork(path, "sign", 600)


def picture(address, key="href"):
    return f'{DISC}<image {key}="{address}" x="25" y="25" width="50" height="50"/>'


@pytest.mark.parametrize("way", ["href", "xlink:href", "embedded"])
def test_a_picture_in_the_drawing_or_beside_it_is_drawn(tmp_path, way):
    Image.new("RGB", (8, 8), "blue").save(legend := tmp_path / "the legend.png")
    embedded = f"data:image/png;base64,{base64.b64encode(legend.read_bytes()).decode()}"
    body = picture(embedded) if way == "embedded" else picture("the%20legend.png", way)
    assert face_of(tmp_path, body).draw(32)[16, 16].tolist() == [0, 0, 255, 255]


@pytest.mark.parametrize("address", ["../private.png", "{folder}/private.png", "missing.png"])
def test_any_other_linked_picture_is_refused_by_name(tmp_path, address):
    Image.new("RGB", (8, 8), "blue").save(tmp_path / "private.png")
    (art := tmp_path / "art").mkdir()
    with pytest.raises(InputError, match=f"{address[-11:]}' is not in the drawing's folder"):
        face_of(art, picture(address.format(folder=tmp_path)))


def test_a_deeply_nested_drawing_is_refused(tmp_path):
    with pytest.raises(InputError, match="nested too deeply"):
        face_of(tmp_path, "<g>" * 2000 + DISC + "</g>" * 2000)


@pytest.mark.slow
def test_a_drawing_that_would_take_minutes_is_refused(tmp_path):
    wide = '<filter id="f"><feMorphology operator="dilate" radius="40"/></filter>'
    with pytest.raises(InputError, match="takes over 5 s"):
        face_of(tmp_path, f'{wide}<g filter="url(#f)">{DISC}</g>')
