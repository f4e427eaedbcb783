"""Where in a whole frame each view of a sign belongs.

Stages work on views: crops round the sign. A classifier needs nothing more, and its places are
None. A detector is handed the places too, and puts each view back into its frame.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from physattack.data.photos import Photo


@dataclass(frozen=True, eq=False)
class Place:
    """`photo` is a crop that is set in a frame, and `view` (3, H, W) is that crop as a view."""

    photo: Photo
    view: Tensor


@dataclass(frozen=True, eq=False)
class Places:
    """View i belongs in `known[index[i]]`."""

    known: list[Place]
    index: Tensor

    @classmethod
    def of(cls, places: Sequence[Place]) -> "Places":
        return cls(list(places), torch.arange(len(places)))

    def __iter__(self) -> Iterator[Place]:
        return (self.known[number] for number in self.index.tolist())


def places_at(places: Places | None, rows: Tensor | slice) -> Places | None:
    if places is None:
        return None
    index = places.index if isinstance(rows, slice) else places.index.to(rows.device)
    return Places(places.known, index[rows])


def repeated(places: Places | None, times: int) -> Places | None:
    return places and Places(places.known, places.index.repeat(times))


def joined(first: Places | None, second: Places | None) -> Places | None:
    if first is None or second is None:
        return None
    index = torch.cat([first.index, second.index.to(first.index.device) + len(first.known)])
    return Places(first.known + second.known, index)


def at(read: Callable[..., Tensor], places: Places | None) -> Callable[[Tensor], Tensor]:
    """`read` for views that belong in those places."""
    return read if places is None else partial(read, places=places)
