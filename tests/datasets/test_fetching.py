import shutil
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from physattack.datasets.dataset import Dataset
from physattack.datasets.fetching import GTSRB_MD5, fetch_gtsrb
from physattack.errors import InputError
from physattack.files import file_digest
from physattack.signs.class_names import GTSRB_CLASSES
from tests.samples import HEADER, command


@pytest.fixture
def mirror(tmp_path, gtsrb, monkeypatch):
    """The publishers' three files, in small, on a loopback server."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (served := tmp_path / "served").mkdir()
    training, images, labels = (served / name for name in GTSRB_MD5)
    shutil.make_archive(training.with_suffix(""), "zip", gtsrb / "tracks")
    with zipfile.ZipFile(images, "w") as archive:
        archive.write(next(gtsrb.rglob("*.ppm")), "GTSRB/Final_Test/Images/00000.ppm")
    with zipfile.ZipFile(labels, "w") as archive:
        archive.writestr("GT-final_test.csv", f"{HEADER}\n00000.ppm;20;20;2;2;18;18;14\n")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=partial(server.serve_forever, 0.01), daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}/", served
    server.shutdown()
    server.server_close()


def sums_of(served):
    return {path.name: file_digest(path, "md5") for path in served.iterdir()}


def test_fetched_data_reads_as_tracks_and_test_set_and_is_not_fetched_twice(mirror, tmp_path):
    url, served = mirror
    sums = sums_of(served)
    folder = fetch_gtsrb(tmp_path / "data", url, sums)
    counts = [len(list(Dataset(folder, part).photos(GTSRB_CLASSES))) for part in ("train", "test")]
    assert counts == [40, 1]
    shutil.rmtree(served)
    assert fetch_gtsrb(folder, url, sums) == folder


def test_a_file_with_another_checksum_is_not_kept(mirror, tmp_path, capsys):
    assert command("data", "fetch", "gtsrb", "--url", mirror[0], "--out", tmp_path / "data") == 2
    assert "not the published" in capsys.readouterr().err
    assert not list((tmp_path / "data").iterdir())


def test_a_member_that_would_escape_is_refused(mirror, tmp_path):
    url, served = mirror
    with zipfile.ZipFile(served / "escape.zip", "w") as archive:
        archive.writestr("../outside.txt", "x")
    with pytest.raises(InputError, match="outside"):
        fetch_gtsrb(tmp_path / "data", url, {"escape.zip": sums_of(served)["escape.zip"]})
    assert not (tmp_path / "outside.txt").exists()
