"""Downloading GTSRB from its publishers."""

import http.client
import shutil
import urllib.request
import zipfile
from collections.abc import Mapping
from pathlib import Path

from physattack.errors import InputError, first_line
from physattack.files import file_digest
from physattack.progress import Progress, silent

GTSRB_URL = "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/"
GTSRB_MD5 = {
    "GTSRB-Training_fixed.zip": "513f3c79a4c5141765e10e952eaa2478",
    "GTSRB_Final_Test_Images.zip": "c7e4e6327067d32654124b0fe9e82185",
    "GTSRB_Final_Test_GT.zip": "fe31e9c9270bbcd7b84b7f21a9d9d9e5",
}
MAX_BYTES = 2**30


def _download(url: str, target: Path, md5: str, progress: Progress) -> None:
    partial = target.with_name(f".{target.name}.partial")
    try:
        with urllib.request.urlopen(url, timeout=60) as response, partial.open("wb") as file:
            total = int(response.headers.get("Content-Length") or 0)
            while chunk := response.read(2**20):
                file.write(chunk)
                if file.tell() > MAX_BYTES:
                    raise OSError(f"larger than the limit of {MAX_BYTES >> 20} MiB")
                progress(target.name, file.tell(), max(total, file.tell() + (not total)))
        if (found := file_digest(partial, "md5")) != md5:
            raise InputError(
                f"{url}: its MD5 is {found}, not the published {md5}. It was not kept."
            )
        partial.replace(target)
    except (OSError, http.client.HTTPException) as error:
        raise InputError(
            f"{url}: the download failed ({first_line(error)}). "
            f"Try again, or put the file into {target.parent} by hand."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def _unpack(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as members:
        for member in members.infolist():
            target = (folder / member.filename).resolve()
            if not target.is_relative_to(folder.resolve()):
                raise InputError(f"{archive}: '{member.filename}' would unpack outside {folder}.")
            if member.is_dir() or (target.exists() and target.stat().st_size == member.file_size):
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            with members.open(member) as source, target.open("wb") as file:
                shutil.copyfileobj(source, file)


def fetch_gtsrb(
    folder: Path,
    url: str = GTSRB_URL,
    sums: Mapping[str, str] = GTSRB_MD5,
    progress: Progress = silent,
) -> Path:
    """Download, verify and unpack into `folder`. A file already there and intact is kept."""
    if not url.startswith(("https://", "http://")):
        raise InputError(f"'{url}' is not an http or https address.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, md5 in sums.items():
        archive = folder / name
        if not archive.exists() or file_digest(archive, "md5") != md5:
            _download(f"{url.rstrip('/')}/{name}", archive, md5, progress)
        _unpack(archive, folder)
    return folder
