"""Atomic writes and content hashes."""

import hashlib
import json
import os
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from physattack.errors import InputError


def write_atomically(path: Path, content: bytes | str) -> None:
    """After a crash or a full disk, `path` holds the old content or the new, never a part."""
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)  # in someone else's folder, it may be a link to any file
    try:
        with partial.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_new(path: Path, content: bytes | str) -> None:
    """Write a file that the user named, unless one is there already."""
    if path.exists():
        raise InputError(f"{path} exists already. Move it, or choose another --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)


def require_no_link_out(folder: Path) -> None:
    """Refuse a folder through which we would read or write files that lie elsewhere."""
    root = folder.resolve()
    for parent, folders, files in os.walk(root):
        for path in (Path(parent, name) for name in (*folders, *files)):
            replaced_unread = path.suffix == ".partial" and not path.is_dir()
            if not replaced_unread and not Path(os.path.realpath(path)).is_relative_to(root):
                raise InputError(
                    f"{folder / path.relative_to(root)} is a link that leads out of the folder. "
                    "Delete it, or put a copy of its target in its place."
                )


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def _plain(value: Any) -> Any:
    """A dataclass counts by its fields, so that renaming it changes no hash."""
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return str(value)


def digest(*values: Any) -> str:
    """SHA-256 of JSON-like values, independent of key order."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=_plain).encode()).hexdigest()


def derive_seed(*purpose: Any) -> int:
    """An independent 63-bit seed for each purpose, so that one use never shifts another."""
    return int(digest(*purpose)[:16], 16) >> 1


def relative_path(path: Path, folder: Path) -> Path:
    """The way from `folder` to `path`; or `path` in full, where Windows has them on two drives."""
    try:
        return Path(os.path.relpath(path, folder))
    except ValueError:
        return path.absolute()


def portable_path(path: Path, folder: Path) -> str:
    """For a file in `folder`: relative where the two may be moved together, and else absolute."""
    relative = relative_path(path.resolve(), folder.resolve())
    return (relative if relative.parts.count("..") <= 2 else path.resolve()).as_posix()
