"""How long jobs say where they are, without knowing about the terminal."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")
Progress = Callable[[str, int, int], None]
"""Called with the name of a task, the units done and the units in all."""

LOGGER = logging.getLogger("physattack")


def announce(text: str) -> None:
    """Say how an input was read. The command line shows it; a program finds it in `LOGGER`."""
    LOGGER.info(text)


def silent(task: str, done: int, total: int) -> None:
    """Report nothing."""


@dataclass
class Meter:
    """Progress on a task whose `total` is an estimate. It is not shown as done before it is."""

    task: str
    progress: Progress
    total: int = 0
    done: int = 0

    def add(self, units: int) -> None:
        """Called as those units begin."""
        self.progress(self.task, self.done, max(self.total, self.done + max(1, units)))
        self.done += units

    def finish(self) -> None:
        self.progress(self.task, max(1, self.done), max(1, self.done))


def counted(items: Iterable[Item], task: str, total: int, progress: Progress) -> Iterator[Item]:
    """The `items`, each reported as it is taken. The task ends with the last of them."""
    for done, item in enumerate(items):
        progress(task, min(done, total - 1), total)
        yield item
    progress(task, total, total)
