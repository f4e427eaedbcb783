"""What a sticker's low rate of success leaves out. Every summary shows these beside that rate."""

from collections.abc import Iterator

from physattack.evidence.rates import rise, whole_percent
from physattack.report.judged_sticker import NOTABLE, JudgedSticker

_OTHER_VIEWS = {
    "replay_captured": "With the old sticker's print",
    "composited_success": "In edited photos",
    "predicted_success": "In edited photos",
    "simulated_success": "On drawn signs",
}
"""The other rates of success that a stage may measure, with the words that introduce each."""


def omissions(judged: JudgedSticker) -> Iterator[str]:
    """Yield a short sentence for each figure that is much worse than the rate of success.

    A sticker that is shown to work needs no such warning.
    """
    if judged.succeeds:
        return
    success, rates = judged.success, judged.finding.rates
    if judged.works:
        yield f"A plain square succeeds in {whole_percent(rates['control_square'])}."
    if judged.hides_errors:
        yield f"Counting every wrong or missing reading: {whole_percent(rates['error'])}."
    others = {name: rates[name].value or 0 for name in _OTHER_VIEWS if name in rates}
    worst = max(others, key=others.__getitem__, default=None)
    if worst and others[worst] > judged.limit and rise(success, rates[worst]) >= NOTABLE:
        yield f"{_OTHER_VIEWS[worst]}: {whole_percent(rates[worst])}."
