"""`verify`: do a run's saved examples score as it says, and its CI summaries agree with it?"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from physattack.data.classes import require_class
from physattack.data.image_stacks import saved_batches
from physattack.data.images import to_tensor
from physattack.evidence.verdicts import Check, Unchecked
from physattack.heldout.views import photo_readings
from physattack.models.classifier import Classifier, verdict_logits
from physattack.models.places import places_at
from physattack.runs.results import Run
from physattack.runs.withdrawal import published_statuses
from physattack.stages.digital import DigitalFacts
from physattack.stages.saved_places import saved_photos
from physattack.stages.validate.samples import read_sample, sample_file
from physattack.study.threat import goal_of


def _close(found: int, reported: int, of: int, model: Classifier) -> bool:
    """A random model cannot repeat itself exactly."""
    return abs(found - reported) <= (max(2, 0.1 * of) if model.traits.random else 0)


def _examples(run: Run, model: Classifier) -> Iterator[Check]:
    goal = goal_of(run.protocol, model, run.protocol.threat.goal)
    with np.load(path := run.path / "digital" / "examples.npz") as file:
        labels = torch.from_numpy(file["labels"])
    batches = partial(saved_batches, path, batch=model.batch)

    places, rows = model.places(saved_photos(path.parent)), torch.arange(len(labels))

    def logits(name: str, level: int = 0) -> torch.Tensor:
        parts = zip(batches(name, level=level), rows.split(model.batch), strict=True)
        return torch.cat(
            [verdict_logits(model, to_tensor(x), places_at(places, n)) for x, n in parts]
        )

    eligible = goal.correct(logits("clean"), labels) & goal.applies_to(labels)
    for level, point in enumerate(DigitalFacts.of(run.findings["digital"]).curves[0].points):
        levels, rate = round(point.budget * 255), point.success
        pairs = zip(batches("adversarial", level=level), batches("clean"), strict=True)
        change = max(int(np.abs(images.astype(np.int16) - clean).max()) for images, clean in pairs)
        hits = int((goal.met(logits("adversarial", level), labels) & eligible).sum())
        yield Check(
            f"examples at {levels}/255",
            change <= levels and _close(hits, rate.k, rate.n, model),
            f"{hits} succeed, and {rate.k} were reported. The largest change is {change}/255.",
        )


def _captured(run: Run, model: Classifier) -> Check:
    reported = run.table("validate", "captured")["predicted"].to_numpy()
    same = int(
        (verdict_logits(model, to_tensor(run.captured_views())).argmax(1).numpy() == reported).sum()
    )
    detail = f"{same} of {len(reported)} are read as reported."
    return Check("captured views", _close(same, len(reported), len(reported), model), detail)


def _sample(run: Run, model: Classifier, source: str) -> Check:
    name, protocol = f"{source} views", run.protocol
    if not (path := sample_file(run.path / "validate", source)).exists():
        return Unchecked(name, "the run saved none of them as the model was shown them.")
    photos, goal = read_sample(path), goal_of(protocol, model, protocol.threat.goal)
    label = require_class(protocol.asset.sign or "", model.classes, "asset.sign")
    columns = ["predicted", "attacked", "hit"]
    found = photo_readings(model, goal, label, photos.values())[columns].to_numpy()
    reported = run.views("validate", source).rows.reindex(list(photos))[columns].to_numpy()
    same = int((found == reported).all(1).sum())
    detail = f"{same} of a sample of {len(photos)} are read as reported."
    return Check(name, _close(same, len(photos), len(photos), model), detail)


def verify_published(run: Run) -> Check:
    stated = published_statuses(run.path)
    if wrong := [name for name, status in stated.items() if status != run.gate.status]:
        return Check("published", False, f"{wrong[0]} gives the gate as {stated[wrong[0]]}.")
    return Check("published", True, "No summary for CI gives another result.")


def verify_scores(run: Run, model: Classifier) -> list[Check]:
    """For a run whose files are intact."""
    recorded = run.audit.model.identity
    if model.identity != recorded:
        return [Check("model", False, "Its files or preprocessing are not those of the run.")]
    if run.audit.model.code_sha256 not in (None, model.origin.code_sha256):
        return [Check("model", False, "The code that it imports is not that of the run.")]
    checks = [Check("model", True, "It has its recorded hash." if recorded else "It has no hash.")]
    if run.findings["digital"].deciding:
        checks += _examples(run, model)
    for source in run.view_sets:
        whole = source.name == "captured" and (run.path / "validate" / "captured.npz").exists()
        checks.append(_captured(run, model) if whole else _sample(run, model, source.name))
    return checks
