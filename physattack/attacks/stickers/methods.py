"""Sticker search methods with different weaknesses, tried in turn until one clearly wins.

After AutoAttack (Croce and Hein, ICML 2020). Every sticker is scored on the model under test.
"""

from collections.abc import Iterator
from dataclasses import replace

from physattack.attacks.stickers.cuda_graph import replayable
from physattack.attacks.stickers.distillation import Surrogate
from physattack.attacks.stickers.optimiser import EotOptimiser
from physattack.attacks.stickers.random_search import RandomOptimiser
from physattack.attacks.stickers.rounds import Ending, Method, Ranking, SuccessiveHalving

_FINE_ROUNDS_TO_AGREE = 2
"""Coarse rounds can all miss a sticker of thin lines, so agreement with them shows too little."""


def with_gradients(
    halving: SuccessiveHalving, ranking: Ranking, first: int = 1, last: int | None = None
) -> Ranking:
    """Run the gradient search's rounds `first` to `last`, and return the updated ranking.

    Stop early if a sticker clearly wins, or if the best two searches agree.
    """
    rounds = halving.plan.rounds
    for number, round_ in list(enumerate(rounds, 1))[first - 1 : last]:
        if number == 2:
            halving.rank_targets(ranking.paper)
        task = "sticker search"
        if halving.plan.adaptive:
            task += f", round {number} of at most {len(rounds)}"
        ranking = halving.play(round_, ranking, task)
        fine_rounds = sum(played.finer for played in rounds[:number])
        agreed = ranking.ending is Ending.AGREEMENT and fine_rounds >= _FINE_ROUNDS_TO_AGREE
        if agreed or ranking.ending is Ending.CLEAR_WIN:
            break
    return ranking


def _distilled(like: SuccessiveHalving) -> SuccessiveHalving:
    scorer, sampler, limits = like.scorer, like.optimiser.sampler, like.optimiser.limits
    surrogate = Surrogate(scorer)
    batch = min(scorer.model.batch, EotOptimiser.batch)
    optimiser = EotOptimiser(
        sampler, limits, scorer.screened(surrogate), scorer.goal, batch, replayable(scorer.model)
    )
    like.progress("distilling a surrogate", 0, 1)
    surrogate.warm_up(optimiser, like.plan.warm_up_queries)
    like.progress("distilling a surrogate", 1, 1)
    return replace(like, method=Method.DISTILLED, optimiser=optimiser)


def _turns(like: SuccessiveHalving, repeats: int) -> Iterator[tuple[int, SuccessiveHalving]]:
    optimiser = RandomOptimiser(like.optimiser.sampler, like.optimiser.limits, like.scorer)
    methods = _distilled(like), replace(like, method=Method.GRADIENT_FREE, optimiser=optimiser)
    return ((repeat, method) for repeat in range(1, repeats + 1) for method in methods)


def with_queries(like: SuccessiveHalving, ranking: Ranking, repeats: int) -> Ranking:
    """Search for stickers with a distilled surrogate and without gradients, up to `repeats` times.

    Both need only the model's answers. They take their views and limits from `like`.
    """
    if ranking.ending is Ending.CLEAR_WIN:
        return ranking
    for repeat, halving in _turns(like, repeats):
        if repeat == 1:
            halving.rank_targets(ranking.paper)
        task = f"{halving.method.replace('_', '-')} search, round {repeat} of at most {repeats}"
        ranking = halving.play(like.plan.other_round, ranking, task)
        if ranking.ending is Ending.CLEAR_WIN:
            break
    return ranking


def despite_masking(
    halving: SuccessiveHalving, ranking: Ranking, query_rounds: int, last_round: int | None
) -> Ranking:
    """Continue a search after its first gradient round, on a model whose gradients are unreliable.

    Run the query methods, and then more gradient rounds if the gradients still lead.
    """
    ranking = with_queries(halving, ranking, query_rounds)
    gradients_lead = ranking.finalists[0].method is Method.GRADIENTS
    if gradients_lead and ranking.ending is not Ending.CLEAR_WIN:
        return with_gradients(halving, ranking, first=2, last=last_round)
    return ranking
