import unicodedata
import zipfile

import pytest

from physattack.data.files.archive import Archive
from physattack.data.files.text import read_limited
from physattack.protocol.fields import resolve

NAME = "Fußgänger/café.png"
DECOMPOSED = unicodedata.normalize("NFD", NAME)


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_a_zip_without_the_flag_keeps_its_names(tmp_path, encoding):
    stand_in = "x" * len(NAME.encode(encoding))
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr(stand_in, b"content")
    path.write_bytes(path.read_bytes().replace(stand_in.encode(), NAME.encode(encoding)))
    assert Archive(path).names() == [NAME]
    assert Archive(path).read(NAME) == b"content"


def test_a_decomposed_name_is_found_from_the_composed_one(tmp_path):
    (stored := tmp_path / "folder" / DECOMPOSED).parent.mkdir(parents=True)
    stored.write_bytes(b"content")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(stored, DECOMPOSED)
    for archive in (Archive(tmp_path / "folder"), Archive(tmp_path / "a.zip")):
        assert archive.read(archive.find(NAME)) == b"content"
        assert archive.find(NAME.replace("png", "PNG")) == archive.names()[0]
        assert archive.find("Fußgänger/cafe.png") is None
    assert read_limited(tmp_path / "folder" / NAME, 99) == b"content"
    assert resolve(NAME, tmp_path / "folder").read_bytes() == b"content"
