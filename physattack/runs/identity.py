"""What a result was made from: cache keys, and the audit record."""

import hashlib
import platform
import secrets
import time
from dataclasses import asdict
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from physattack.data.splits import Split
from physattack.errors import InputError
from physattack.files import digest, file_digest
from physattack.models.assembly import probe_images
from physattack.models.classifier import Classifier
from physattack.stages.chain import CHAIN, attack_inputs
from physattack.stages.study import Study
from physattack.version import __version__

_LIBRARIES = (
    "torch", "kornia", "numpy", "scipy", "pillow", "opencv-python-headless", "albumentations",
    "onnxruntime", "onnx2pytorch",
)  # fmt: skip


@cache
def versions() -> dict[str, str]:
    def installed(name: str) -> str:
        try:
            return version(name)
        except PackageNotFoundError:
            return "not installed"

    package = Path(__file__).parents[1]
    sources = [p for p in sorted(package.rglob("*.py")) if p.parent.name not in ("cli", "report")]
    own = {
        "physattack": __version__,
        "source": digest([file_digest(path) for path in sources])[:16],
        "python": platform.python_version(),
    }
    return own | {name: installed(name) for name in _LIBRARIES}


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def _model_key(model: Classifier) -> Any:
    """Its files and settings, and its answers: a factory may import code that we cannot see."""
    if not model.origin.sha256:
        return secrets.token_hex()  # an object in memory can change without trace
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        answers = model.score(probe_images(model.preprocessing.size)).numpy().round(3)
    behaviour = None if model.traits.random else hashlib.sha256(answers.tobytes()).hexdigest()
    return model.identity, behaviour


def stage_keys(study: Study) -> dict[str, str | None]:
    """A key changes when, and only when, something that the stage depends on does.

    It is None for a stage that cannot run on these inputs.
    """
    shared = _model_key(study.model), versions(), device_name(study.model.device)
    keys: dict[str, str | None] = {}
    for name, stage in CHAIN.items():
        try:
            attack = None if name == "asset" else (attack_inputs(study), study.protocol.seed)
            earlier = [keys[other] for other in stage.reads]
            keys[name] = digest(name, shared, attack, stage.inputs(study), earlier)
        except InputError:
            if name == "asset":
                raise
            keys[name] = None
    return keys


def data_digests(study: Study) -> dict[str, str]:
    """The same whatever the model's size, margin or order of classes."""
    photos = {split: study.backgrounds(split) for split in (Split.SEARCH, Split.TUNING)}
    photos |= {split: study.drives(split) for split in (Split.HELD_OUT, study.judged)}
    digests = {
        s.value: digest([(p.picture, p.drive, p.device) for p in own]) for s, own in photos.items()
    }
    captures = {"captures": study.fieldwork.digest(*Split)} if study.fieldwork else {}
    return {"test": study.test_record.pictures} | digests | captures


def _latency_ms(model: Classifier) -> list[float]:
    """The first decile, median and last decile for one image at a time."""
    image, times = probe_images(model.preprocessing.size)[:1], []
    with torch.random.fork_rng([]):
        for _ in range(25):
            started = time.perf_counter()
            model.score(image)
            times.append(1000 * (time.perf_counter() - started))
    return [round(float(ms), 3) for ms in np.quantile(times[5:], [0.1, 0.5, 0.9])]


def audit(study: Study) -> dict[str, Any]:
    model, preprocessing = (
        study.model,
        asdict(study.model.preprocessing) | asdict(study.model.squeezing),
    )
    return {
        "model": {
            "name": model.origin.name,
            "sha256": model.origin.sha256 or None,
            "identity": model.identity,
        },
        "latency_ms": _latency_ms(model),
        "sign_off": study.sign_off,
        "classes": model.classes,
        "preprocessing": preprocessing,
        "preprocessing_sha256": digest(preprocessing),
        "data_sha256": data_digests(study),
        "protocol_sha256": digest(study.protocol.model_dump(mode="json")),
        "seed": study.protocol.seed,
        "versions": versions(),
        "device": device_name(model.device),
        "skipped": study.skipped,
    }
