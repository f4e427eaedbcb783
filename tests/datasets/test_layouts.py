"""Each layout gives the labels, boxes and drives that were written, and accounts for every file."""

import io
import json
import pickle
import shutil
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from physattack.datasets import parquet_lists
from physattack.datasets.dataset import Dataset
from physattack.errors import InputError
from physattack.protocol.class_lists import classes_in
from physattack.signs.class_names import GTSRB_CLASSES
from tests.data.test_images import at_depth, encoded

STOP, YIELD, LIMIT_20, LIMIT_30, LIMIT_50 = 14, 13, 0, 1, 2
SIGNS = ["stop/a.png", "stop/b.png", "yield/c.png", "yield/d.png"]
SIGN_LABELS = dict(zip(SIGNS, [STOP, STOP, YIELD, YIELD], strict=True))


def write(folder, pictures=(), size=(20, 20), **texts):
    """A text's keyword is its file's name, with `_csv` for `.csv`."""
    for name in pictures:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, "red").save(folder / name)
    for name, text in texts.items():
        (folder / ".".join(name.rsplit("_", 1))).write_text(text, encoding="utf-8")
    return folder


def read(path, part="test", classes=GTSRB_CLASSES):
    dataset = Dataset(path, part, classes=classes)
    photos = list(dataset.photos(classes))
    if path.is_dir():
        on_disk = {own.relative_to(path).as_posix() for own in path.rglob("*") if own.is_file()}
        rows = sum(pq.read_metadata(path / own).num_rows for own in on_disk if "parquet" in own)
        listed = {entry.file for entry in dataset.entries if "#" not in entry.file}
        assert dataset.file_counts().found == len(on_disk | listed) + rows
    return dataset, photos


def labels(path, part="test", classes=GTSRB_CLASSES):
    return {photo.name: photo.label for photo in read(path, part, classes)[1]}


PARTIAL = [
    "file,label\nstop/a.png,yield",
    "file,label\nstop/a.png,14\nstop/b.png,13\nyield/c.png,13",
    "file,label,split\nstop/a.png,stop,test",
]
HARMLESS = [
    "file,label\nstop/a.png,stop",
    "file,label\n/elsewhere/a.png,stop",
    "file,label,predicted\n" + "\n".join(f"{name},stop,yield" for name in SIGNS),
]


@pytest.mark.parametrize("text", PARTIAL)
def test_a_partial_list_that_says_more_than_the_folders_is_asked_about(tmp_path, text):
    with pytest.raises(InputError, match="Name the list to use it, or move it away"):
        Dataset(write(tmp_path, SIGNS, look_again_csv=text))


@pytest.mark.parametrize(
    ("name", "text"),
    [(name, text) for name in ("errors_csv", "test_errors_csv") for text in PARTIAL + HARMLESS]
    + [("look_again_csv", text) for text in HARMLESS],
)
def test_a_stray_list_leaves_the_class_folders_in_charge(tmp_path, name, text):
    dataset, photos = read(write(tmp_path, SIGNS, **{name: text}))
    assert {photo.name: photo.label for photo in photos} == SIGN_LABELS
    assert [item.file for item in dataset.skipped] == [name.replace("_csv", ".csv")]


def test_a_stray_list_does_not_overrule_the_whole_one(tmp_path):
    whole, stray = "file,label\na.png,stop\nb.png,yield", "file,label\na.png,yield"
    write(tmp_path, ["a.png", "b.png"], labels_csv=whole, hard_csv=stray)
    assert labels(tmp_path) == {"a.png": STOP, "b.png": YIELD}
    assert labels(tmp_path / "hard.csv") == {"a.png": YIELD}
    write(tmp_path, hard_csv=stray + "\nb.png,yield")
    with pytest.raises(InputError, match=r"give a\.png different labels"):
        Dataset(tmp_path)


def test_a_whole_list_that_contradicts_the_folders_is_refused(tmp_path):
    write(tmp_path, SIGNS, out_csv="file,label\n" + "\n".join(f"{name},stop" for name in SIGNS))
    with pytest.raises(InputError, match="another class's folder"):
        Dataset(tmp_path)


def test_a_list_rules_over_numbered_batches(tmp_path):
    text = "file,label\n1/a.png,1\n1/b.png,14\n2/c.png,13"
    write(tmp_path, ["1/a.png", "1/b.png", "2/c.png", "2/d.png"], all_csv=text)
    assert labels(tmp_path) == {"1/a.png": LIMIT_30, "1/b.png": STOP, "2/c.png": YIELD}


def test_strays_that_cannot_be_read_or_printed_are_only_reported(tmp_path):
    write(tmp_path, SIGNS, errors_csv="file,label,why\nstop/a.png,stop,dark, and far")
    (tmp_path / "\x1b[31m.txt").write_text("")
    dataset, photos = read(tmp_path)
    assert (len(photos), len(dataset.skipped)) == (4, 2)
    assert all(line.isprintable() for line in dataset.file_counts().lines())


def test_a_list_rules_over_folders_that_are_no_classes_and_its_gaps_are_reported(tmp_path):
    text = "file,label,weather\nmon/a.png,stop,\nmon/b.png,yield,\ntue/gone.png,stop,"
    dataset, photos = read(write(tmp_path, ["mon/a.png", "mon/b.png", "tue/c.png"], all_csv=text))
    assert [photo.label for photo in photos] == [STOP, YIELD]
    assert [item.file for item in dataset.skipped] == ["tue/gone.png", "tue/c.png"]
    counts = dataset.file_counts()
    assert (counts.found, counts.used, counts.lists, counts.skipped) == (5, 3, 1, 2)
    assert counts.notes == ("These columns were not read: weather.",)


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("left,top,right,bottom", "50,20,90,40"),
        ("x,y,w,h", "50,20,40,20"),
        ("X,Y,Width,Height", "50,20,40,20"),
        ("width,height,x,y,w,h", "200,100,50,20,40,20"),
        ("width,height,xmin,ymin,xmax,ymax", "200,100,50,20,90,40"),
        ("x0,y0,x1,y1", "50,20,90,40"),
        ("bbox_x,bbox_y,bbox_width,bbox_height", "50,20,40,20"),
        ("x_center,y_center,width,height", "0.35,0.3,0.2,0.2"),
        ("left,top,right,bottom", "0.25,0.2,0.45,0.4"),
        ("Roi.X1,Roi.Y1,Roi.X2,Roi.Y2", "50,20,90,40"),
        ("Width,Height,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2", "200,100,50,20,90,40"),
    ],
)
def test_a_whole_frame_is_cut_to_its_box_however_that_is_spelt(tmp_path, headings, cells):
    write(tmp_path, ["a.png"], (200, 100), list_csv=f"file,label,{headings}\na.png,stop,{cells}")
    (photo,) = read(tmp_path)[1]
    assert photo.box == pytest.approx((50, 20, 90, 40))
    assert photo.crop(0.1).pixels.shape == (24, 48, 3)


@pytest.mark.parametrize(
    ("headings", "cells", "words"),
    [
        ("x,y,w,h", "0.3,0.3,0.2,0.2", "centre"),
        ("left,top", "5,5", "not four"),
        ("bbox", '"[1, 2, 3, 4]"', "not four"),
    ],
)
def test_an_ambiguous_box_is_refused(tmp_path, headings, cells, words):
    write(tmp_path, ["a.png"], list_csv=f"file,label,{headings}\na.png,stop,{cells}")
    with pytest.raises(InputError, match=words):
        Dataset(tmp_path)


@pytest.mark.parametrize("side", [30, 120])
def test_a_gtsrb_crop_is_kept_whole_even_if_it_was_resized(tmp_path, side):
    text = "Width,Height,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,ClassId,Path\n30,30,6,6,24,24,14,a.png"
    (photo,) = read(write(tmp_path, ["a.png"], (side, side), Test_csv=text))[1]
    assert photo.crop(0.1).pixels.shape == (side, side, 3)
    assert photo.box == pytest.approx([side * share for share in (0.2, 0.2, 0.8, 0.8)])


@pytest.mark.parametrize("top", ["", "signs/", "test/"])
@pytest.mark.parametrize("names", [["stop"], ["stop", "deer"], ["deer"]])
def test_folders_inside_a_class_folder_are_drives(tmp_path, top, names):
    classes = (*GTSRB_CLASSES, "deer")
    write(tmp_path, [f"{top}{name}/{drive}/a.png" for name in names for drive in "01"])
    assert {(classes[p.label], p.drive) for p in read(tmp_path, classes=classes)[1]} == {
        (name, f"{name}/{drive}") for name in names for drive in "01"
    }


def test_numbered_folders_in_a_given_class_folder_are_called_ambiguous(tmp_path):
    with pytest.raises(InputError, match="class numbers, or drives of the class 'stop'"):
        Dataset(write(tmp_path / "stop", ["0/a.png", "1/a.png"]))


def test_folders_named_for_limits_are_limits(tmp_path):
    write(tmp_path, ["20/a.png", "30/a.png", "50/a.png"])
    assert list(labels(tmp_path).values()) == [LIMIT_20, LIMIT_30, LIMIT_50]
    names = classes_in(Dataset(tmp_path), 3)
    assert names == ["speed_limit_20", "speed_limit_30", "speed_limit_50"]
    assert list(labels(tmp_path, classes=names).values()) == [0, 1, 2]
    assert classes_in(Dataset(tmp_path), 43) == classes_in(Dataset(tmp_path)) == [*GTSRB_CLASSES]


def test_round_numbers_that_may_be_either_are_refused_until_they_are_padded(tmp_path):
    with pytest.raises(InputError, match="speed limits or class numbers"):
        read(write(tmp_path / "a", ["20/a.png", "30/a.png"]))
    assert list(labels(write(tmp_path / "b", ["00020/a.png", "00030/a.png"])).values()) == [20, 30]
    assert list(labels(write(tmp_path / "c", ["14/a.png", "30/a.png"])).values()) == [14, 30]


def test_a_split_column_picks_the_test_rows(tmp_path):
    rows = ["file,label,split", "a.png,stop,train", "b.png,stop,val", "c.png,yield,Test"]
    write(tmp_path, ["a.png", "b.png", "c.png"], all_csv="\n".join(rows))
    assert labels(tmp_path) == labels(tmp_path / "all.csv") == {"c.png": YIELD}
    drives, photos = read(tmp_path, "train")
    assert (len(photos), drives.reserved) == (3, {"b.png", "c.png"})
    write(tmp_path, all_csv="\n".join(rows[:3]))
    assert labels(tmp_path) == {"b.png": STOP}


def test_every_file_in_a_class_folder_is_used_or_skipped(tmp_path):
    pictures = ["stop/a.jfif", "stop/b.avif", "stop/c.gif", "stop/d.png", "loose.png"]
    write(tmp_path, pictures, notes_txt="")
    shutil.copy(tmp_path / "stop/d.png", tmp_path / "stop/e")
    (tmp_path / "stop/f.dng").write_bytes(b"raw")
    dataset, photos = read(tmp_path)
    assert len(photos) == 5
    assert all(np.abs(photo.pixels - np.array([255, 0, 0])).max() < 4 for photo in photos)
    assert [item.file for item in dataset.unusable] == ["stop/f.dng"]
    assert [item.file for item in dataset.skipped] == ["stop/f.dng", "loose.png", "notes.txt"]


def test_12_bit_pictures_are_read_once_their_white_is_stated(tmp_path):
    (tmp_path / "stop").mkdir()
    for level in (20, 200):
        samples = at_depth(np.full((8, 8, 3), level), 4095)
        (tmp_path / f"stop/{level}.png").write_bytes(encoded(samples, ".png"))
    dataset, photos = read(tmp_path)
    assert not photos
    assert "white_level.txt" in dataset.skipped[0].reason
    dataset, photos = read(write(tmp_path, white_level_txt="4095\n"))
    assert [photo.pixels.max() for photo in photos] == [20, 200]
    assert "White is 4095" in dataset.file_counts().notes[0]


def test_decomposed_names_match_their_list_and_their_class(tmp_path):
    stored = unicodedata.normalize("NFD", "Fußgänger/é.png")
    folder = write(tmp_path / "set", [stored])
    assert labels(folder, classes=["stop", "Fußgänger"]) == {stored: 1}
    assert [entry.label for entry in Dataset(folder).entries] == ["Fußgänger"]
    write(folder, list_csv="file,label\nFußgänger/é.png,stop")
    shutil.make_archive(folder, "zip", folder)
    for path in (folder, folder / "list.csv", tmp_path / "set.zip"):
        assert labels(path) == {stored: STOP}


def test_roboflows_one_hot_list(tmp_path):
    text = "filename, yield, stop\na.jpg, 0, 1\nb.jpg, 1, 0\nc.jpg, 1, 1\nd.jpg, 0, 0"
    for part in ("train", "test"):
        write(tmp_path / part, ["a.jpg", "b.jpg", "c.jpg", "d.jpg"], _classes_csv=text)
    dataset, photos = read(tmp_path)
    assert {photo.name: photo.label for photo in photos} == {
        "test/a.jpg": STOP,
        "test/b.jpg": YIELD,
    }
    assert [(item.file, item.reason) for item in dataset.skipped] == [
        ("test/c.jpg", "its row marks several classes."),
        ("test/d.jpg", "its row marks no class."),
    ]
    assert classes_in(dataset, 2) == ["yield", "stop"]


def png(level):
    Image.new("L", (8, 8), level).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_parquet(path, images, numbers, names=("yield", "stop")):
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if names else None
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": images, "label": numbers}, metadata=metadata), path, 2)


def test_hugging_faces_parquet_gives_its_names_and_its_test_shards(tmp_path):
    def shard(name, levels, numbers):
        images = [{"bytes": png(level), "path": None} for level in levels]
        write_parquet(tmp_path / f"set/data/{name}.parquet", images, numbers)

    shard("train-00000-of-00001", [9], [0])
    shard("test-00000-of-00002", [10, 20, 30], [1, -1, 0])
    shard("test-00001-of-00002", [40], [1])
    shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set")
    for path in (tmp_path / "set", tmp_path / "set.zip"):
        dataset, photos = read(path)
        assert [(p.pixels.max(), p.label) for p in photos] == [(10, STOP), (30, YIELD), (40, STOP)]
        assert [item.file for item in dataset.skipped] == ["data/test-00000-of-00002.parquet#1"]
        assert classes_in(dataset, 2) == ["yield", "stop"]
        assert [photo.pixels.max() for photo in read(path, "train")[1]] == [9]


@pytest.mark.parametrize(
    "image", [png(7), {"bytes": png(7)}, {"bytes": None, "path": "a.png"}, "a.png"], ids=range(4)
)
def test_plain_parquet_holds_its_pictures_or_names_them(tmp_path, image):
    (tmp_path / "a.png").write_bytes(png(7))
    write_parquet(tmp_path / "a.parquet", [image], [14], names=None)
    assert [(p.pixels.max(), p.label) for p in read(tmp_path / "a.parquet")[1]] == [(7, STOP)]


def test_a_cut_parquet_file_is_refused(tmp_path):
    write_parquet(path := tmp_path / "a.parquet", [png(7)], [0])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="not a readable Parquet"):
        Dataset(path)


def test_a_pickle_is_refused_with_the_layouts_that_are_read(tmp_path):
    (tmp_path / "test.p").write_bytes(pickle.dumps({"labels": [1]}))
    for path in (tmp_path, tmp_path / "test.p"):
        with pytest.raises(InputError, match=r"pickle is never opened.*GTSRB.*Roboflow.*Parquet"):
            Dataset(path)


def test_a_no_break_space_does_not_make_two_drives_of_one(tmp_path):
    rows = "file,label,drive\na.png,stop,route 1\nb.png,stop,route\u00a01\n"
    photos = Dataset(write(tmp_path, ["a.png", "b.png"], list_csv=rows)).photos(GTSRB_CLASSES)
    assert [photo.drive for photo in photos] == ["route 1", "route 1"]


def test_a_parquet_file_is_limited_by_its_size_once_read(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_lists, "MAX_ROW_GROUP_BYTES", 2**20)
    table = pa.table({"image": [bytes(2**14)] * 200, "label": ["stop"] * 200})
    pq.write_table(table, path := tmp_path / "x.parquet")
    assert pq.read_metadata(path).row_group(0).total_byte_size < 2**16
    with pytest.raises(InputError, match="once read"):
        Dataset(path)


def test_files_of_the_other_part_are_not_said_to_be_skipped(tmp_path):
    for part, names in {"train": ["a.jpg", "b.jpg"], "test": ["c.jpg"]}.items():
        write(tmp_path / part / "stop", names)
    lines = Dataset(tmp_path, "test").file_counts().lines()
    assert lines == ["3 files found, 1 used, 2 of other splits, 0 skipped."]
