"""How long jobs say where they are, without knowing about the terminal."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the name of a task, the units done and the units in all."""


def silent(task: str, done: int, total: int) -> None:
    """Report nothing."""
