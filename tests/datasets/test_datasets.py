import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from physattack.data.codecs.images import decode_image
from physattack.data.files.tables import read_table
from physattack.data.splits import Split, split_of
from physattack.datasets.dataset import Dataset
from physattack.errors import InputError
from physattack.signs.class_names import GTSRB_CLASSES, find_class
from tests.samples import write_class_folders


def read(path, part="train"):
    return list(Dataset(path, part).photos(GTSRB_CLASSES))


def test_a_zip_reads_like_its_folder_and_drives_stay_together(gtsrb, tmp_path):
    photos = read(gtsrb / "tracks")
    shutil.make_archive(tmp_path / "tracks", "zip", gtsrb / "tracks")
    assert [p.fingerprint for p in read(tmp_path / "tracks.zip")] == [p.fingerprint for p in photos]
    assert len(photos) == 40
    assert len({(p.drive, p.split) for p in photos}) == 5
    assert {p.split for p in photos} == set(Split) - {Split.SEALED}


def test_the_kaggle_layout_gives_the_same_drives_and_keeps_parts_apart(gtsrb, tmp_path):
    photos, lines = read(gtsrb / "tracks"), ["Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,ClassId,Path"]
    folder = shutil.copytree(gtsrb / "test", tmp_path / "kaggle")
    (folder / "Train/14").mkdir(parents=True)
    for photo in photos:
        name = f"Train/14/00014_{photo.name[-15:-4]}.png"
        Image.fromarray(photo.pixels).save(folder / name)
        lines.append(",".join(map(str, [*photo.box, 14, name])))
    (folder / "Train.csv").write_text("\n".join(lines))
    assert [(p.drive, p.box) for p in read(folder)] == [(p.drive, p.box) for p in photos]
    assert [p.drive for p in read(folder, "test")] == [None] * 36


def test_numbered_folders_map_by_number_not_by_sort_order(drawn, tmp_path):
    photos = read(write_class_folders(tmp_path, drawn[:12]))
    assert {(p.fingerprint, p.label) for p in photos} == {
        (p.fingerprint, p.label) for p in drawn[:12]
    }


def test_a_bad_file_is_listed_with_its_reason_and_the_rest_go_on(drawn, tmp_path):
    write_class_folders(tmp_path, drawn[:3])
    (tmp_path / "14/broken.png").write_bytes((tmp_path / "14/0.png").read_bytes()[:200])
    dataset = Dataset(tmp_path)
    assert len(list(dataset.photos(GTSRB_CLASSES))) == 3
    assert [(s.file, "damaged" in s.reason) for s in dataset.skipped] == [("14/broken.png", True)]


def test_a_ppm_with_converted_line_ends_is_refused():
    content = b"P6\n2 2\n255\n" + bytes([10] * 12)
    assert np.all(decode_image(content, "a.ppm") == 10)
    with pytest.raises(InputError, match="line ends"):
        decode_image(content[:11] + content[11:].replace(b"\n", b"\r\n"), "a.ppm")


def test_a_split_follows_from_the_name_however_it_is_spelt():
    assert split_of("Route 07") is split_of("route-7") is Split.HELD_OUT


@pytest.mark.parametrize("name", ["Speed limit (30km/h)", "limit-30", "1", "00001", 1])
def test_class_names_have_many_spellings(name):
    assert find_class(name, GTSRB_CLASSES) == 1


@given(
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    title=st.booleans(),
    value=st.integers(0, 9999),
)
def test_an_ordinary_table_reads_like_a_clean_one(delimiter, encoding, newline, title, value):
    number = str(value / 100).replace(".", "." if delimiter == "," else ",")
    lines = ["Field day", ""] * title + [
        f"FILE{delimiter}Distance m",
        f"Straße.png{delimiter}{number}",
    ]
    content = newline.join(lines).encode(encoding)
    (row,) = read_table(content, "a.csv", {"file": (), "distance_m": ()}, ["file"])
    assert (row.text("file"), row.number("distance_m")) == ("Straße.png", value / 100)
