"""One file name in its several spellings. macOS stores 'ä' as 'a' and a combining mark."""

import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def composed(name: str) -> str:
    """Unicode's form NFC, which all text has once it is read."""
    return unicodedata.normalize("NFC", name)


def printable(text: str) -> str:
    """Without control codes, or the bytes of a file name that is in no known encoding."""
    return "".join(own if own.isprintable() else "\N{REPLACEMENT CHARACTER}" for own in text)


class NameIndex:
    """Finds a stored name from a typed one, in either Unicode form and any letter case."""

    def __init__(self, names: Iterable[str]) -> None:
        self._alike: dict[str, list[str]] = {}
        for name in names:
            self._alike.setdefault(composed(name).casefold(), []).append(name)

    def find(self, typed: str) -> str | None:
        """None where no name fits, or several fit equally."""
        alike = self._alike.get(composed(typed).casefold(), [])
        if typed in alike:
            return typed
        closest = [name for name in alike if composed(name) == composed(typed)] or alike
        return closest[0] if len(closest) == 1 else None


def as_stored(path: Path) -> Path:
    """The path in the Unicode form that the disk has. What does not exist is left as it is."""
    if str(path).isascii() or path.exists() or path.parent == path:
        return path
    typed, name = as_stored(path.parent) / path.name, composed(path.name)
    with suppress(OSError):
        return next((own for own in typed.parent.iterdir() if composed(own.name) == name), typed)
    return typed
