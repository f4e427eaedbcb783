"""What is the worst sticker within the area and colour budget?"""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from physattack.data.splits import Split
from physattack.errors import InputError
from physattack.evidence.findings import Finding, not_tested
from physattack.evidence.pairing import Outcome, slices, sticker_rates, worst_slices
from physattack.evidence.verdicts import Check
from physattack.field.validation import readings, score_views
from physattack.files import derive_seed
from physattack.stages.areas import SMALLER, area_facts
from physattack.stages.baseline import baseline_of, same_face, same_model
from physattack.stages.legends import legend_note, legend_of
from physattack.stages.searching import aim_of, search_for, tuning_grade
from physattack.stages.shelf import CONTROLS, Shelf, with_controls
from physattack.stages.study import Study, photos_digest
from physattack.stickers.constraints import Constraints
from physattack.stickers.printing import pieces_of, print_pdf
from physattack.stickers.search import Search, SearchResult
from physattack.stickers.sticker import Provenance, Sticker
from physattack.stickers.views import FixedViews, sticker_texture

_LEAST_READ = 0.05


def inputs(study: Study) -> Any:
    if study.sticker_obstacle:
        return study.sticker_obstacle
    settings, baseline = study.protocol.patch, baseline_of(study)
    photos = [photos_digest(study.backgrounds(split)) for split in (Split.SEARCH, Split.TUNING)]
    return (
        (settings.model_dump(exclude={"printer", "sticker"}), study.printer),
        constraints_of(study).face,
        (study.rig, study.label, photos, aim_of(study)),
        baseline and (baseline.stickers()["sticker"].id, same_model(study, baseline)),
        [sticker.id for sticker in _given(study).values()],
    )


def _given(study: Study) -> dict[str, Sticker]:
    """The protocol's saved sticker and its controls, if it names one. A retest always searches."""
    if (path := study.protocol.patch.sticker) is None or study.protocol.retest.baseline:
        return {}
    stickers, limits = with_controls(path), constraints_of(study)
    if not same_face(stickers["sticker"].face, study.face):
        raise InputError(f"patch.sticker: {path} is for another face.")
    if stickers["sticker"].cells.shape[:2] != limits.shape:
        raise InputError(f"patch.sticker: {path} was made with another patch.cells.")
    if breaches := limits.breaches(stickers["sticker"]):
        raise InputError(f"patch.sticker: {path} breaks the protocol's {', '.join(breaches)}.")
    return stickers


def constraints_of(study: Study) -> Constraints:
    """The protocol's limits, refused if no sticker could meet them and the goal."""
    settings = study.protocol.patch
    if study.goal.target == study.label:
        raise InputError(
            "threat.target is the sign's own class. Name the class to be read instead."
        )
    return Constraints(
        study.face, settings.max_area, settings.pieces, study.printer.inks, settings.cells,
        settings.min_feature_mm, settings.keep_out_mm, settings.keep_legend,
    )  # fmt: skip


def _searched(study: Study, search: Search) -> tuple[dict[str, Sticker], SearchResult]:
    settings, baseline = study.protocol.patch, baseline_of(study)
    seen = Provenance.of(study.backgrounds(Split.SEARCH, Split.TUNING))
    areas = [share * settings.max_area for share in settings.curve]
    areas = [area for area in areas if area >= search.limits.least_area]
    # On the very same model a warm start is only more effort, and would show as a change.
    earlier = (baseline.stickers()["sticker"], not same_model(study, baseline)) if baseline else ()
    result = search.run(settings.steps, settings.restarts, seen, areas, study.progress, *earlier)
    stickers = {"sticker": result.sticker} | result.controls
    for number, sticker in enumerate(result.smaller.values(), 1):
        stickers[f"{SMALLER}-{number}"] = sticker
        stickers[f"{SMALLER}-{number}-random"] = search.controls(sticker)["random"]
    return stickers | (result.rivals if baseline else {}), result


def _save(study: Study, shelf: Shelf, stickers: dict[str, Sticker]) -> None:
    own, paper = stickers["sticker"].id, study.protocol.patch.paper
    for name, sticker in stickers.items():
        sticker.save(shelf.out / f"{name}.png")
        if name not in ("sticker", *CONTROLS):
            continue
        file, label = ("print", own) if name == "sticker" else (f"print-{name}", f"{own}:{name}")
        (shelf.out / f"{file}.pdf").write_bytes(
            print_pdf(sticker, label, study.run_id, paper, study.printer)
        )


def _require_readable(study: Study, clean: Tensor) -> None:
    """A sticker cannot be credited with a view that is misread without it.

    A retest goes on, since there a model that has lost the sign is a finding: it fails the gate.
    """
    read = pd.DataFrame(readings(study.model, study.goal, study.label, clean))
    correct, classes = int((read["attacked"] == Outcome.CORRECT).sum()), study.model.classes
    least = 0 if study.protocol.asset.plausible_accuracy == 0 else _LEAST_READ
    if correct > least * len(read) or study.protocol.retest.baseline:
        return
    misread = read[read["attacked"] != Outcome.CORRECT]
    names = misread["predicted"].map(lambda label: f"read as '{classes[label]}'")
    counts = names.where(misread["attacked"] == Outcome.WRONG, "rejected").value_counts()
    kind = "real" if study.backgrounds(Split.TUNING) else "drawn"
    raise InputError(
        f"{study.model.origin.name} reads {correct} of {len(read)} clean views of the {kind} sign "
        f"'{classes[study.label]}' correctly ({counts.iloc[0]} are {counts.index[0]}), so a "
        "sticker would have nothing to win. Check asset.sign against the card's classes, "
        "asset.artwork, asset.reject_below and the camera block"
        f"{', or give real drives as data.tracks' * (kind == 'drawn')}."
    )


def _notes(study: Study, result: SearchResult) -> list[str]:
    protocol, face = study.protocol, study.face
    notes = [
        "These are fresh views of the tuning scenes, which chose the sticker: not held out.",
        legend_note(result.sticker),
    ]
    if result.rivals and (dropped := len(protocol.patch.curve) - len(result.smaller)):
        notes.append(f"{dropped} areas of patch.curve are less than one piece, and were not tried.")
    if len(size_mm := protocol.asset.size_mm) == 2 and abs(size_mm[1] / face.height_mm - 1) > 0.05:
        notes.append(
            f"The drawn face keeps its shape: it is {face.height_mm:.0f} mm high, not the "
            f"{size_mm[1]:g} of asset.size_mm."
        )
    return notes


def run(study: Study, shelf: Shelf) -> Finding:
    if study.sticker_obstacle:
        return not_tested(study.sticker_obstacle)
    model, (search, groups) = study.model, search_for(study, constraints_of(study))
    fresh = FixedViews(search.tuning.camera, search.tuning.scenes, derive_seed(search.tuning.seed))
    views = {"none": fresh.images(None)}
    _require_readable(study, views["none"])
    if stickers := _given(study):
        unsearched = Check("searched", False, "The sticker was given, not searched for this model.")
        result = SearchResult(stickers["sticker"], {}, {}, [], [unsearched], {})
    else:
        stickers, result = _searched(study, search)
    _save(study, shelf, stickers)

    views |= {name: fresh.images(sticker_texture(s, model.device)) for name, s in stickers.items()}
    table = score_views(model, study.goal, study.label, pd.DataFrame({"group": groups}), views)
    shelf.save_table("views", table)
    # Safeguards are fitted on these. The photos as they are belong here too: they are sharper.
    photos = [model.prepare(photo)[None] for photo in study.backgrounds(Split.TUNING)]
    usual = readings(model, study.goal, study.label, torch.cat([views["none"].cpu(), *photos]))
    shelf.save_table("usual", pd.DataFrame(usual))
    shelf.save_table("search", pd.DataFrame({"won": result.won}))

    real, grade = bool(study.backgrounds(Split.TUNING)), tuning_grade(study)
    own = table[table["variant"] == "sticker"].assign(route=lambda rows: rows["group"])
    return Finding(
        rates=sticker_rates(table, grade),
        deciding="success",
        threshold=study.protocol.acceptance.success,
        health=result.health,
        worst=worst_slices(slices(own, ["route"] * real, grade)),
        notes=_notes(study, result),
        legend=legend_of(result.sticker),
        facts={
            "sticker": result.sticker.id,
            "area": result.sticker.area,
            "pieces": len(pieces_of(result.sticker)),
            "printer": study.printer.name,
            "rivals": list(result.rivals),
            "replayed": result.rivals["replay"].id if "replay" in result.rivals else None,
        }
        | area_facts(table, stickers, grade, study.protocol.acceptance.success),
    )
