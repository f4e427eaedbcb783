"""Confirmation and memory over frames."""

import numpy as np

from physattack.driving.perception import NOTHING, Flags, Integers


class Tracker:
    """Believes a label once `confirm` distinct frames in a row agree, until another does."""

    def __init__(self, episodes: int, confirm: int) -> None:
        self._confirm = confirm
        self._candidate = np.full(episodes, NOTHING)
        self._run = np.zeros(episodes, dtype=np.int64)
        self.belief = np.full(episodes, NOTHING)

    def update(self, labels: Integers, fresh: Flags) -> None:
        """Only a `fresh` frame counts: a frame used twice is not two confirmations."""
        self._run = np.where(
            fresh, np.where(labels == self._candidate, self._run + 1, 1), self._run
        )
        self._candidate = np.where(fresh, labels, self._candidate)
        confirmed = (self._run >= self._confirm) & (self._candidate != NOTHING)
        self.belief = np.where(confirmed, self._candidate, self.belief)
