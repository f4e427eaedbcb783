"""Checks that a sticker search which wins little has really tried."""

from collections.abc import Iterator

from physattack.attacks.runner import Access
from physattack.evidence.verdicts import Check
from physattack.models.classifier import Classifier
from physattack.stickers.merit import Merit
from physattack.stickers.rounds import AGREEMENT, Ending, Standings

OVERSIZED_WINS = 0.5


def searches_agree(standings: Standings) -> Iterator[Check]:
    """A single start has nothing to agree with; it fails the check on effort instead."""
    name, best = "searches_agree", standings.finalists[0].merit.won
    starts = f"{standings.starts} start{'s' * (standings.starts > 1)}"
    if standings.ending is Ending.CLEAR_WIN:
        detail = (
            f"A sticker won {best:.0%} of the tuning views, so the search ended after {starts}."
        )
        yield Check(name, True, detail)
    elif standings.gap is not None:
        second = standings.finalists[1].merit.won
        detail = (
            f"After {starts}, the best two independent searches won {best:.0%} and {second:.0%} "
            f"of the tuning views. With their margins they differ on {standings.gap:.0%} of the "
            f"views, and {AGREEMENT:.0%} is allowed."
        )
        if standings.ending is Ending.AGREEMENT:
            yield Check(name, True, detail)
        else:
            response = "The budget ended first, so a better sticker is likely. Spend more effort."
            yield Check(name, False, detail, response)


def beats_random(ours: Merit, theirs: Merit) -> Check:
    detail = f"On the tuning views the sticker won {ours.won:.0%}, random inks {theirs.won:.0%}."
    return Check("beats_random_control", ours > theirs, detail)


def oversized_succeeds(what: str, won: float) -> Check:
    """A search that cannot win with the whole face to paint on proves nothing by failing."""
    detail = f"{what} won {won:.0%} of the tuning views."
    return Check("oversized_succeeds", won >= OVERSIZED_WINS, detail)


def obstacles(model: Classifier, access: Access) -> Iterator[Check]:
    """Traits of the model that hinder a search, and that a real attacker can get round."""
    if model.traits.random:
        detail = "The same input gave different outputs. Mean probabilities are judged."
        yield Check("deterministic", False, detail)
    if access.knowledge == "white_box" and model.copy is None:
        detail = "The threat allows gradients, but the model gives none."
        yield Check("gradients", False, detail, "We ran a random search.")
