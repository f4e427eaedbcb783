"""Text files as editors and spreadsheets really save them."""

import re
import unicodedata
from pathlib import Path

import chardet

from physattack.errors import InputError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252", "cp932", "gb18030")
_NOT_ASCII = re.compile(rb"(?<![^\s,;])[^\s,;]*?[\x80-\xff][^\s,;]*")


def decode_text(content: bytes) -> str:
    """Unicode, or Windows' Western, Japanese or Chinese code page, as text with plain newlines."""
    # Only the words that are not ASCII tell code pages apart, and a table's other cells drown them.
    words = b"".join(word + b"\n" for word in dict.fromkeys(_NOT_ASCII.findall(content)))
    encoding = chardet.detect(words or content, include_encodings=_ENCODINGS)["encoding"]
    text = content.decode(encoding or "utf-8", errors="replace")
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n")


def read_limited(path: Path, max_bytes: int) -> bytes:
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path}: larger than the limit of {max_bytes >> 20} MiB.")
        return path.read_bytes()
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file.") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
