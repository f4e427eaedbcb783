"""How often a held-out set has been scored: each use makes it a little less held out."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from physattack.files import digest
from physattack.runs.ledgers import append, entries, state_folder
from physattack.stages.study import Study

LEDGER = "held-out-uses.jsonl"


def count_use(ledgers: list[Path], pictures: Collection[str], use: str) -> int | None:
    """Record `use` in the first ledger that takes it, and count those of any of these pictures.

    None where it can be recorded nowhere, since the count would then be too low.
    """
    marks = {picture[:12] for picture in pictures}
    uses = {e["use"] for ledger in ledgers for e in entries(ledger) if marks & set(e["pictures"])}
    for ledger in ledgers:
        with suppress(OSError):
            if use not in uses:
                append(ledger, {"use": use, "pictures": sorted(marks)})
            return len(uses | {use})
    return None


def held_out_uses(study: Study, key: str) -> dict[str, int | None]:
    """Per set. The captures' ledger lies beside their manifest, so that it travels with them."""
    use, own, uses = digest(study.run_id, key)[:16], state_folder() / LEDGER, {}
    if photos := study.drives(study.judged):
        uses["drives"] = count_use([own], [photo.picture for photo in photos], use)
    if (work := study.fieldwork) and (files := work.contents(study.judged)):
        uses["captures"] = count_use([work.folder / LEDGER, own], files, use)
    return uses
