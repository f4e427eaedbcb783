"""Does the sticker work on devices and routes that took no part in the search?"""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from physattack.data.images import to_pixels
from physattack.data.splits import Split
from physattack.evidence.distances import distance_coverage
from physattack.evidence.findings import Finding, not_tested
from physattack.evidence.pairing import sticker_rates, worst_slices
from physattack.stages.areas import area_facts
from physattack.stages.captured import captured
from physattack.stages.shelf import CONTROLS, Shelf
from physattack.stages.sources import Source, composited, simulated
from physattack.stages.study import Study, photos_digest
from physattack.stickers.sticker import Sticker

_SHOWN = 12


def inputs(study: Study) -> Any:
    data, work = study.protocol.data, study.fieldwork
    return (
        study.protocol.validation.model_dump(),
        (data.shared_device, data.focal_length_px, study.sign_off),
        (photos_digest(study.drives(study.judged)), study.model.origin.training_drives),
        work and (work.digest(*Split), data.captures_share_device, len(work.other_signs)),
    )


def _ranged(study: Study, source: Source) -> Source:
    """Photos cannot be moved to the protocol's distances, so say how well they cover them."""
    coverage = distance_coverage(
        source.table[source.table["variant"] == "sticker"], study.rig.distance_m, source.grade,
        study.protocol.acceptance.success,
    )  # fmt: skip
    return replace(
        source, health=[*source.health, coverage.check], notes=source.notes + coverage.notes
    )


def sources_for(
    study: Study,
    stickers: Mapping[str, Sticker],
    smaller: Mapping[str, Sticker],
    count_prints: bool = True,
    only_deciding: bool = False,
) -> tuple[list[Source], list[str]]:
    """Every kind of held-out view, the one that decides first; and what to warn of.

    `only_deciding` leaves out the simulated drives where something as real can stand for them.
    """
    every = {**stickers, **smaller}
    from_field, notes = captured(study, every, count_prints)
    prints = [source for source in from_field if source.name == "captured"]
    real = [*prints, *composited(study, every), *from_field[len(prints) :]]
    enough = len(real) > len(prints)
    sources = (
        real
        if enough and only_deciding
        else [*real, simulated(study, stickers if enough else every)]
    )
    sources = [
        source if source.name == "simulated" else _ranged(study, source) for source in sources
    ]
    return sorted(sources, key=lambda source: -source.grade.rank), notes


def _sheet(source: Source) -> dict[str, torch.Tensor]:
    """A row per variant. A variant with fewer shots than columns repeats some."""
    rows = {}
    for name in ("none", "sticker", *CONTROLS):
        if len(own := np.flatnonzero(source.table["variant"] == name)):
            rows[name] = source.views[own[np.linspace(0, len(own) - 1, _SHOWN).astype(int)]]
    return rows


def _save(study: Study, shelf: Shelf, source: Source) -> dict[str, Any]:
    table = source.table.assign(read_as=np.array(study.model.classes)[source.table["predicted"]])
    shelf.save_table(source.name, table)
    if source.name == "captured":
        np.savez_compressed(shelf.out / "captured.npz", views=to_pixels(source.views))
    counts = table[table["variant"] == "sticker"]["read_as"].value_counts().head(4)
    return {
        "name": source.name,
        "grade": source.grade,
        "independence": source.independence,
        "notes": source.notes,
        "slices": [asdict(piece) for piece in source.slices()],
        "worst": [asdict(piece) for piece in worst_slices(source.slices())],
        "clean_slices": [asdict(piece) for piece in source.clean_slices()],
        "readings": {str(label): int(count) for label, count in counts.items()},
        "sheet": shelf.save_sheet(source.name, _sheet(source)),
        **source.facts,
    }


def run(study: Study, shelf: Shelf) -> Finding:
    if study.sticker_obstacle:
        return not_tested(study.sticker_obstacle)
    stickers, smaller, searched = shelf.stickers(), shelf.smaller_stickers(), shelf.finding("patch")
    # In a retest, photos of the earlier run's print count only as replay.
    printed_before = searched.facts.get("replayed") == stickers["sticker"].id
    sources, warnings = sources_for(study, stickers, smaller, count_prints=not printed_before)
    deciding, threshold = sources[0], study.protocol.acceptance.success
    rates = sticker_rates(deciding.table, deciding.grade)
    for other in sources[1:]:
        rates |= sticker_rates(other.table, other.grade, f"{other.name}_")
    curved = next(s for s in sources if set(smaller) <= set(s.table["variant"]))
    return Finding(
        rates=rates,
        deciding="success",
        threshold=threshold,
        health=searched.health + deciding.health,
        worst=worst_slices(deciding.slices()),
        notes=[f"Held out: {deciding.independence}.", *deciding.notes, *warnings],
        legend=searched.legend,
        facts={"sources": [_save(study, shelf, source) for source in sources]}
        | area_facts(curved.table, stickers | smaller, curved.grade, threshold),
    )
