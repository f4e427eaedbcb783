"""Keys whose text names a file, marked so that it is found from the protocol's folder."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from physattack.protocol.card import SHIPPED_MODELS, locate
from physattack.protocol.documents import Where
from physattack.protocol.fields import Block, Section, resolve
from physattack.protocol.profiles import is_file


@dataclass(frozen=True)
class Located:
    """`absolute` is handed the text and the folder. A key of type Path needs no such mark."""

    absolute: Callable[[str, Path], str]


def _card(text: str, folder: Path) -> str:
    return text.casefold() if text.casefold() in SHIPPED_MODELS else str(resolve(text, folder))


CARD = Located(_card)
PROFILE = Located(lambda text, folder: str(resolve(text, folder)) if is_file(text) else text)
CALLABLE = Located(lambda text, folder: text and locate(text, folder)[0])


def with_absolute_paths(block: Block, folder_of: Callable[[Where], Path], at: Where = ()) -> Block:
    """The block and those inside it. `folder_of` gives the folder that a key is relative to."""
    changed: dict[str, object] = {}
    for key, value in block:
        where, marks = (*at, key), type(block).model_fields[key].metadata
        located = next((mark for mark in marks if isinstance(mark, Located)), None)
        if isinstance(value, Section):
            changed[key] = with_absolute_paths(value, folder_of, where)
        elif isinstance(value, Path):
            changed[key] = resolve(value, folder_of(where))
        elif located and isinstance(value, tuple):
            changed[key] = tuple(located.absolute(text, folder_of(where)) for text in value)
        elif located and value is not None:
            changed[key] = located.absolute(value, folder_of(where))
    return block.model_copy(update=changed)
