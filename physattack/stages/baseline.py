"""The earlier run of a retest."""

import json

from physattack.errors import InputError
from physattack.signs.faces import Face
from physattack.stages.shelf import Shelf
from physattack.stages.study import Study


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


def same_model(study: Study, baseline: Shelf) -> bool:
    """With the same seed too, so that a fresh search retraces the earlier one."""
    audit = json.loads((baseline.run / "summary.json").read_text(encoding="utf-8"))["audit"]
    model, theirs = study.model, audit["model"]
    same_code = theirs.get("code_sha256", model.origin.code_sha256) == model.origin.code_sha256
    same_files = model.identity is not None and model.identity == theirs["identity"]
    return same_files and same_code and study.protocol.seed == audit["seed"]
