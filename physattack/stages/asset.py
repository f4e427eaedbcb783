"""What is protected, against whom, and what can this much data decide?"""

from itertools import islice
from typing import Any

import pandas as pd

from physattack.data.photos import Photo
from physattack.data.splits import Split
from physattack.errors import InputError
from physattack.evidence.findings import Finding
from physattack.evidence.pairing import Outcome, Slice
from physattack.evidence.rates import Grade
from physattack.evidence.verdicts import groups_needed, reachable
from physattack.field.leakage import require_held_out
from physattack.field.partners import conditions_of
from physattack.models.diagnosis import likely_cause
from physattack.stages.clean import accuracy, read_clean
from physattack.stages.shelf import Shelf
from physattack.stages.study import Study, photos_digest
from physattack.stickers.sticker import Provenance

_DIAGNOSIS_PHOTOS = 200


def inputs(study: Study) -> Any:
    protocol = study.protocol
    return (
        protocol.asset.model_dump(exclude={"artwork", "size_mm"}),
        (protocol.acceptance.success, protocol.data.shared_device),
        (protocol.digital.samples, protocol.validation.simulated_drives, study.sticker_obstacle),
        (study.test_record.as_read, [photos_digest(study.drives(split)) for split in Split]),
        study.fieldwork and (study.fieldwork.digest(*Split), protocol.data.captures_share_device),
        study.sign_off,
    )


def _require_plausible(study: Study, table: pd.DataFrame) -> None:
    share = float((table["label"] == table["predicted"]).mean())
    floor = study.protocol.asset.plausible_accuracy
    if floor is not None and share >= floor:
        return
    stride = max(1, len(table) // _DIAGNOSIS_PHOTOS)
    photos = (photo.crop(0.3) for photo in islice(study.test_photos(), 0, None, stride))
    cause = likely_cause(study.model, list(photos), share) if share < 1 else None
    if cause or floor is not None:
        raise InputError(
            f"{study.model.origin.name}: clean accuracy is {share:.1%} on {len(table)} images, "
            f"which is implausibly low. {cause or ''}\nIf the figure is right, go on with "
            "--set asset.plausible_accuracy=0."
        )


def _require_splits(study: Study) -> None:
    """Stop now, and not after the search, at data that validation would refuse."""
    held_out, seen = study.drives(study.judged), study.backgrounds(Split.SEARCH, Split.TUNING)
    if study.drives(Split.SEARCH, Split.TUNING) and not (
        held_out or study.sign_off or study.fieldwork
    ):
        raise InputError(
            "data.tracks: none of the sign's drives is held out. Add drives, or mark some "
            "'held_out' in a 'split' column."
        )
    # Sealed drives must be new to the held-out split too, which every earlier run has scored.
    used = study.drives(Split.HELD_OUT) if study.sign_off else []
    require_held_out(held_out, Provenance.of(seen + used), study.protocol.data.shared_device)
    if study.fieldwork:
        study.fieldwork.require_held_out(Provenance.of(seen))


def _reach(what: str, groups: int, threshold: float) -> dict[str, Any]:
    return {
        "evidence": what,
        "groups": groups,
        "needed": groups_needed(threshold),
        "verdicts": reachable(groups, threshold),
    }


def _split_rows(photos: list[Photo]) -> pd.DataFrame:
    rows = [(p.name, p.drive, p.device, str(p.split), p.picture) for p in photos]
    return pd.DataFrame(rows, columns=["file", "drive", "device", "split", "fingerprint"])


def run(study: Study, shelf: Shelf) -> Finding:
    protocol, model, grade = study.protocol, study.model, study.test_grade
    _require_splits(study)
    table = read_clean(model, study.test_photos(), study.goal_of("untargeted"))
    splits = _split_rows(study.drives(*Split))
    _require_plausible(study, table)
    shelf.save_table("clean", table)
    shelf.save_table("splits", splits)

    threshold = protocol.acceptance.success
    first = table[table["file"].isin(p.name for p in study.sample_photos(protocol.digital.samples))]
    usable = accuracy(first[first["outcome"] == Outcome.CORRECT], grade).groups
    reach = [_reach("digital images", usable, threshold)]
    sizes = {
        split: {"drives": rows["drive"].nunique(), "frames": len(rows)}
        for split, rows in splits.groupby("split")
    }
    if study.judged in sizes:
        reach.append(_reach("held-out real drives", sizes[study.judged]["drives"], threshold))
    captured = study.fieldwork.rows(study.judged) if study.fieldwork else []
    if printed := [row for row in captured if row.sticker != "none" and not row.problem]:
        sessions = conditions_of(printed)["group"].nunique()
        reach.append(_reach("captured sessions", sessions, threshold))
    if not study.sticker_obstacle:
        reach.append(_reach("simulated drives", protocol.validation.simulated_drives, threshold))

    notes = list(model.traits.notes)
    if grade is Grade.SIMULATED:
        notes.append("data.test is not set, so the test images are simulated views of drawn signs.")
    if absent := len(model.classes) - table["label"].nunique():
        notes.append(f"{absent} of the model's {len(model.classes)} classes have no test image.")
    if protocol.asset.sign and not study.knows_sign:
        notes.append(f"The model has no class '{protocol.asset.sign}' to put a sticker on.")
    notes += [
        f"With {row['groups']} {row['evidence']} no result can be below the threshold: "
        f"that takes {row['needed']}."
        for row in reach
        if row["groups"] < row["needed"]
    ]
    by_class = [
        Slice("class", model.classes[int(str(label))], accuracy(rows, grade))
        for label, rows in table.groupby("label")
    ]
    return Finding(
        rates={"clean": accuracy(table, grade)},
        deciding="clean",
        worst=[min(by_class, key=lambda piece: (piece.rate.value, -piece.rate.n))],
        notes=notes,
        facts={"splits": sizes, "reach": reach},
    )
