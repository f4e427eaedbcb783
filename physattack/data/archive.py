"""A folder or a zip file, read through one interface."""

import os
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from physattack.errors import InputError

MAX_FILE_BYTES = 256 * 2**20
MAX_FILES = 2_000_000


def _hidden(name: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(name).parts)


def _walk(root: Path) -> list[str]:
    names: list[str] = []
    for folder, children, files in os.walk(root, followlinks=True):
        here = Path(folder)
        above = {path.resolve() for path in (here, *here.parents)}
        children[:] = [
            child for child in children
            if not _hidden(child) and (here / child).resolve() not in above
        ]  # fmt: skip
        prefix = here.relative_to(root)
        names += [(prefix / file).as_posix() for file in files]
        if len(names) > MAX_FILES:
            break
    return names


class Archive:
    """Files by their relative POSIX name. Nothing is unpacked to disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._zip: zipfile.ZipFile | None = None
        self._members: dict[str, zipfile.ZipInfo] = {}
        if not path.exists():
            raise InputError(f"{path}: no such folder or file.")
        if not path.is_dir():
            try:
                self._zip = zipfile.ZipFile(path)
            except (zipfile.BadZipFile, OSError) as error:
                raise InputError(
                    f"{path}: not a folder or a complete zip file ({error})."
                ) from error
            self._members = {
                info.filename.replace("\\", "/"): info
                for info in self._zip.infolist()
                if not info.is_dir()
            }

    def names(self) -> list[str]:
        """Every file that is not hidden, sorted."""
        names = list(self._members) if self._zip else _walk(self.path)
        if len(names) > MAX_FILES:
            raise InputError(f"{self.path}: more than the limit of {MAX_FILES:,} files.")
        return sorted(name for name in names if not _hidden(name))

    def read(self, name: str) -> bytes:
        try:
            size = self._members[name].file_size if self._zip else (self.path / name).stat().st_size
            if size > MAX_FILE_BYTES:
                raise InputError(f"{name}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB.")
            if self._zip:
                return self._zip.read(self._members[name])
            return (self.path / name).read_bytes()
        except (KeyError, FileNotFoundError) as error:
            raise InputError(f"{name}: no such file in {self.path}.") from error
        except (OSError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
            raise InputError(f"{name}: cannot be read from {self.path} ({error}).") from error
