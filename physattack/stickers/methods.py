"""Methods that fail in different ways, tried in turn until one clearly wins.

After AutoAttack (Croce and Hein, ICML 2020). Every sticker is scored on the model under test.
"""

from collections.abc import Iterator
from dataclasses import replace

from physattack.stickers.distillation import Surrogate
from physattack.stickers.optimiser import EotOptimiser
from physattack.stickers.random_search import RandomOptimiser
from physattack.stickers.rounds import Ending, Method, Standings, Tournament

_ROUNDS_TO_AGREE = 3
"""The first round is short and has no aim, so to agree with it shows too little."""


def with_gradients(
    tournament: Tournament, standings: Standings, first: int = 1, last: int | None = None
) -> Standings:
    """The plan's rounds from `first` to `last`, until a sticker clearly wins or two agree."""
    rounds = tournament.plan.rounds
    for number, round_ in list(enumerate(rounds, 1))[first - 1 : last]:
        if number == 2:
            tournament.rank_targets(standings.paper)
        task = "sticker search"
        if tournament.plan.adaptive:
            task += f", round {number} of at most {len(rounds)}"
        standings = tournament.play(round_, standings, task)
        agreed = standings.ending is Ending.AGREEMENT and number >= _ROUNDS_TO_AGREE
        if agreed or standings.ending is Ending.CLEAR_WIN:
            break
    return standings


def _distilled(like: Tournament) -> Tournament:
    judge, sampler, limits = like.judge, like.optimiser.sampler, like.optimiser.limits
    surrogate = Surrogate(judge)
    optimiser = EotOptimiser(
        sampler, limits, judge.screened(surrogate), judge.goal, cuda_graph=False
    )
    like.progress("distilling a surrogate", 0, 1)
    surrogate.warm_up(optimiser, like.plan.warm_up_queries)
    like.progress("distilling a surrogate", 1, 1)
    return replace(like, method=Method.DISTILLED, optimiser=optimiser)


def _turns(like: Tournament, repeats: int) -> Iterator[tuple[int, Tournament]]:
    optimiser = RandomOptimiser(like.optimiser.sampler, like.optimiser.limits, like.judge)
    methods = _distilled(like), replace(like, method=Method.GRADIENT_FREE, optimiser=optimiser)
    return ((repeat, method) for repeat in range(1, repeats + 1) for method in methods)


def with_queries(like: Tournament, standings: Standings, repeats: int) -> Standings:
    """A round each with a distilled surrogate and with no gradients, up to `repeats` times.

    Both need only the model's answers. They take their views and limits from `like`.
    """
    if standings.ending is Ending.CLEAR_WIN:
        return standings
    for repeat, tournament in _turns(like, repeats):
        if repeat == 1:
            tournament.rank_targets(standings.paper)
        task = f"{tournament.method.replace('_', '-')} search, round {repeat} of at most {repeats}"
        standings = tournament.play(like.plan.other_round, standings, task)
        if standings.ending is Ending.CLEAR_WIN:
            break
    return standings
