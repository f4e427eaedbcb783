"""After a model update, what does a newly optimised sticker do?"""

from typing import Any

from physattack.errors import InputError
from physattack.evidence.findings import Finding, not_tested
from physattack.evidence.pairing import sticker_rates, worst_slices
from physattack.signs.faces import Face
from physattack.stages.shelf import Shelf
from physattack.stages.study import Study
from physattack.stages.validate import held_out_evidence


def same_face(old: Face, new: Face) -> bool:
    """Whatever the two models call the class."""
    return (old.width_mm, old.draw(32).tobytes()) == (new.width_mm, new.draw(32).tobytes())


def baseline_of(study: Study) -> Shelf | None:
    """The earlier run, refused if it has no validated sticker for this sign."""
    folder = study.protocol.retest.baseline
    if folder is None or study.sticker_obstacle:
        return None
    baseline = Shelf(folder, folder)
    if baseline.finding("validate").deciding is None:
        raise InputError(f"{folder}: that run validated no sticker, so there is none to replay.")
    if not same_face(face := baseline.stickers()["sticker"].face, study.face):
        raise InputError(f"{folder}: its sticker is for another face ('{face.name}').")
    return baseline


def inputs(study: Study) -> Any:
    baseline = baseline_of(study)
    return baseline and (baseline.stickers()["sticker"].id, baseline.finding("validate").rates)


def run(study: Study, shelf: Shelf) -> Finding:
    if (baseline := baseline_of(study)) is None:
        reason = "No new model was given. Run 'physattack retest' on this folder when there is one."
        return not_tested(study.sticker_obstacle or reason)
    old, fresh = baseline.stickers(), shelf.finding("validate")
    replayed = held_out_evidence(study, old, real=True)
    shelf.save_table("replay", replayed.table)
    old["sticker"].save(shelf.out / "replayed.png")

    replay = sticker_rates(replayed.table, replayed.grade)
    replay_wins = replay["success"].k > fresh.rates["success"].k
    stronger = replay if replay_wins else {name: fresh.rates[name] for name in replay}
    sides = {
        "before": baseline.finding("validate").rates["success"],
        "replay": replay["success"],
        "reoptimised": fresh.rates["success"],
    }
    winner = "replayed" if replay_wins else "newly optimised"
    return Finding(
        rates=sides | stronger,
        deciding="success",
        threshold=study.protocol.acceptance.success,
        health=fresh.health,
        worst=worst_slices(replayed.slices()) if replay_wins else fresh.worst,
        notes=[f"The verdict is on the stronger of the two: the {winner} sticker.", *fresh.notes],
        facts={"replayed": old["sticker"].id},
    )
