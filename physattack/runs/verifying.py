"""`verify`: are a run's files what it wrote, and do its saved examples score as it says?"""

import json
from collections.abc import Iterator

import numpy as np
import torch

from physattack.attacks.ledger import verdict_logits
from physattack.data.images import to_tensor
from physattack.errors import InputError
from physattack.evidence.verdicts import Check
from physattack.files import digest, file_digest
from physattack.models.classifier import Classifier
from physattack.protocol.schema import Protocol
from physattack.runs.folder import read_record
from physattack.runs.results import Run
from physattack.stages.shelf import RESULT
from physattack.stages.study import Study


def _files(run: Run, stage: str) -> Check:
    try:
        record = read_record(run.path / stage / RESULT)
    except InputError:
        return Check(stage, False, f"{stage}/{RESULT} is missing or damaged.")
    paths = {run.path / stage / name: sum_ for name, sum_ in record["files"].items()}
    if changed := [
        p.name for p, sum_ in paths.items() if not p.is_file() or file_digest(p) != sum_
    ]:
        return Check(stage, False, f"Changed or missing: {', '.join(changed)}.")
    derived = json.loads(json.dumps(run.findings[stage].to_json()))
    if record["finding"] != run.summary["stages"][stage] or any(
        derived[key] != record["finding"][key] for key in ("verdict", "grade")
    ):
        return Check(stage, False, "summary.json does not say what the stage found.")
    return Check(stage, True, f"Its {len(paths)} files have their recorded hashes.")


def _close(found: int, reported: int, of: int, model: Classifier) -> bool:
    """A random model cannot repeat itself exactly."""
    return abs(found - reported) <= (max(2, 0.1 * of) if model.traits.random else 0)


def _examples(run: Run, study: Study) -> Iterator[Check]:
    model, goal = study.model, study.goal
    with np.load(run.path / "digital" / "examples.npz") as file:
        saved = dict(file)
    labels = torch.from_numpy(saved["labels"])
    eligible = goal.correct(verdict_logits(model, to_tensor(saved["clean"])).cpu(), labels)
    eligible &= labels != (-1 if goal.target is None else goal.target)
    points = run.findings["digital"].facts["curves"][0]["points"]
    for point, images in zip(points, saved["adversarial"], strict=True):
        levels, rate = round(point["budget"] * 255), point["success"]
        change = int(np.abs(images.astype(int) - saved["clean"]).max())
        hits = int(
            (goal.met(verdict_logits(model, to_tensor(images)).cpu(), labels) & eligible).sum()
        )
        yield Check(
            f"examples at {levels}/255",
            change <= levels and _close(hits, rate["k"], rate["n"], model),
            f"{hits} succeed, and {rate['k']} were reported. The largest change is {change}/255.",
        )


def _captured(run: Run, model: Classifier) -> Check:
    reported = run.table("validate", "captured")["predicted"].to_numpy()
    same = int((model.score(to_tensor(run.captured_views())).argmax(1).numpy() == reported).sum())
    detail = f"{same} of {len(reported)} are read as reported."
    return Check("captured views", _close(same, len(reported), len(reported), model), detail)


def verify_files(run: Run) -> list[Check]:
    same = digest(run.summary["protocol"]) == run.summary["audit"]["protocol_sha256"]
    detail = f"It has {'its' if same else 'not its'} recorded hash."
    return [
        Check("protocol", same, detail),
        *(_files(run, name) for name in run.summary["seconds"]),
    ]


def verify_scores(run: Run, model: Classifier) -> list[Check]:
    """For a run whose files are intact."""
    recorded = run.summary["audit"]["model"]["identity"]
    if model.identity != recorded:
        return [Check("model", False, "Its files or preprocessing are not those of the run.")]
    checks = [Check("model", True, "It has its recorded hash." if recorded else "It has no hash.")]
    if run.findings["digital"].deciding:
        checks += _examples(run, Study(Protocol.model_validate(run.summary["protocol"]), model))
    if (run.path / "validate" / "captured.npz").exists():
        checks.append(_captured(run, model))
    return checks
