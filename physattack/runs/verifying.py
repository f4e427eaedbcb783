"""`verify`: are a run's files what it wrote, and do its saved examples score as it says?"""

from collections.abc import Iterator

import numpy as np
import torch

from physattack.data.images import to_tensor
from physattack.errors import InputError
from physattack.evidence.verdicts import Check
from physattack.files import digest
from physattack.models.classifier import Classifier, verdict_logits
from physattack.runs.folder import has_its_hash
from physattack.runs.gate import Regressions, decide, earlier_runs, regressions
from physattack.runs.integrity import stage_checks
from physattack.runs.results import Run
from physattack.runs.withdrawal import published_statuses
from physattack.stages.study import Study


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
    same = int(
        (verdict_logits(model, to_tensor(run.captured_views())).argmax(1).numpy() == reported).sum()
    )
    detail = f"{same} of {len(reported)} are read as reported."
    return Check("captured views", _close(same, len(reported), len(reported), model), detail)


def _gate(run: Run) -> Check:
    """Decided again, from the earlier runs' tables too if those runs are there and unchanged."""
    recorded = run.summary["audit"].get("earlier_runs")
    earlier = {name: Run(path) for name, path in earlier_runs(run.protocol).items()}
    try:
        at_hand = recorded == {name: digest(r.summary["stages"]) for name, r in earlier.items()}
        since = regressions(run.protocol, run) if at_hand else Regressions.recorded(run.gate)
    except InputError:
        at_hand, since = False, Regressions.recorded(run.gate)
    derived = decide(run.protocol, run, since)
    if derived.status != run.gate.status:
        detail = f"It is given as {run.gate.status}, but is {derived.status}: {derived.reason}."
        return Check("gate", False, detail)
    taken = " Differences from the earlier run are taken as recorded." * bool(
        earlier and not at_hand
    )
    return Check("gate", True, f"The findings give the same result, {derived.status}.{taken}")


def verify_files(run: Run, only_tables: bool = False) -> list[Check]:
    """The gate is decided again only from findings that have passed."""
    if digest(run.summary["protocol"]) != run.summary["audit"]["protocol_sha256"]:
        return [Check("protocol", False, "It has not its recorded hash.")]
    checks = [Check("protocol", True, "It has its recorded hash."), *stage_checks(run, only_tables)]
    if all(check.passed for check in checks):
        checks.append(_gate(run))
    if all(check.passed for check in checks) and not has_its_hash(run.summary):
        checks.append(Check("summary", False, "summary.json has been edited."))
    return checks


def verify_published(run: Run) -> Check:
    stated = published_statuses(run.path)
    if wrong := [name for name, status in stated.items() if status != run.gate.status]:
        return Check("published", False, f"{wrong[0]} gives the gate as {stated[wrong[0]]}.")
    return Check("published", True, "No summary for CI gives another result.")


def verify_scores(run: Run, model: Classifier) -> list[Check]:
    """For a run whose files are intact."""
    saved = run.summary["audit"]["model"]
    recorded = saved["identity"]
    if model.identity != recorded:
        return [Check("model", False, "Its files or preprocessing are not those of the run.")]
    if saved.get("code_sha256", model.origin.code_sha256) != model.origin.code_sha256:
        return [Check("model", False, "The code that it imports is not that of the run.")]
    checks = [Check("model", True, "It has its recorded hash." if recorded else "It has no hash.")]
    if run.findings["digital"].deciding:
        checks += _examples(run, Study(run.protocol, model))
    if (run.path / "validate" / "captured.npz").exists():
        checks.append(_captured(run, model))
    return checks
