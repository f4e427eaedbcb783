"""The earlier run of a retest."""

from physattack.errors import InputError
from physattack.protocol.schema import Protocol
from physattack.readers.reader import Reader
from physattack.runs.results import SavedRun
from physattack.stages.retest.settings import Retest
from physattack.stickers.sticker import load_with_controls
from physattack.study.baseline import Baseline, is_same_model
from physattack.study.study import sticker_obstacle


def load_baseline(protocol: Protocol, model: Reader) -> Baseline | None:
    if (folder := Retest.of(protocol).baseline) is None or sticker_obstacle(protocol):
        return None
    run = SavedRun(folder)
    if run.findings["validate"].deciding is None:
        raise InputError(f"{folder}: that run validated no sticker, so there is none to replay.")
    same_model = is_same_model(model, run.audit.model.identity, run.audit.model.code_sha256)
    return Baseline(
        stickers=load_with_controls(folder / "patch" / "sticker.png"),
        success=run.findings["validate"].rates["success"],
        retraced=same_model and run.audit.seed == protocol.seed,
    )
