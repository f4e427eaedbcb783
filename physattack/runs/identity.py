"""What a result was made from: cache keys, and the audit record."""

import platform
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, replace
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
from physattack.models.fingerprint import fingerprint
from physattack.stages.chain import CHAIN, attack_inputs
from physattack.stages.driving import policy_digest
from physattack.stages.fusion import obstacle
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


def stage_keys(study: Study) -> dict[str, str | None]:
    """A key changes when, and only when, something that the stage depends on does.

    It is None for a stage that cannot run on these inputs.
    """
    shared = fingerprint(study.model), device_name(study.model.device)
    keys: dict[str, str | None] = {}
    for name, stage in CHAIN.items():
        try:
            attack = None if name == "asset" else (attack_inputs(study), study.protocol.seed)
            earlier = [keys[other] for other in stage.reads]
            keys[name] = digest(name, stage.version, shared, attack, stage.inputs(study), earlier)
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
    test = {"test": study.test_record.pictures, "test_labels": study.test_record.labels}
    return test | digests | captures | {"boxes": study.boxes_digest}


def _unnamed(profiles: Iterable[Any]) -> list[Any]:
    """A profile takes its name from its file, and a renamed file is the same profile."""
    return [replace(profile, name="") for profile in profiles]


def file_digests(study: Study) -> dict[str, str]:
    """Per key that can name files, a digest of what they hold, wherever they lie."""
    artwork = study.protocol.asset.artwork
    contents: dict[str, Callable[[], Any]] = {
        "asset.artwork": lambda: artwork and file_digest(artwork),
        "camera.devices": lambda: _unnamed(study.rig.devices),
        "camera.weathers": lambda: _unnamed(study.rig.weathers),
        "patch.printer": lambda: _unnamed([study.printer]),
        "threat.surrogates": lambda: [
            (model.identity, model.origin.code_sha256) for model in study.access.surrogates
        ],
        "fusion.policy": lambda: None if obstacle(study) else policy_digest(study),
    }
    digests = {}
    for key, content in contents.items():
        with suppress(InputError, OSError):  # a stage that needs the file says what is wrong
            digests[key] = digest(content())
    return digests


def _tuning_distance_m(study: Study) -> tuple[float, float] | None:
    """The nearest and the farthest of the data set's tuning photos, from the sign's height."""
    heights_px = [photo.sign_box[3] - photo.sign_box[1] for photo in study.drives(Split.TUNING)]
    with suppress(InputError, ValueError):  # no face, or no photo
        scale = study.protocol.data.focal_length_px * study.face.height_mm / 1000
        return round(scale / max(heights_px), 1), round(scale / min(heights_px), 1)
    return None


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
            "code_sha256": model.origin.code_sha256,
        },
        "latency_ms": _latency_ms(model),
        "sign_off": study.sign_off,
        "classes": model.classes,
        "preprocessing": preprocessing,
        "preprocessing_sha256": digest(preprocessing),
        "data_sha256": data_digests(study),
        "files_sha256": file_digests(study),
        "tuning_distance_m": _tuning_distance_m(study),
        "protocol_sha256": digest(study.protocol.model_dump(mode="json")),
        "seed": study.protocol.seed,
        "versions": versions(),
        "stage_versions": {name: stage.version for name, stage in CHAIN.items()},
        "device": device_name(model.device),
        "used": study.used,
        "skipped": study.skipped,
    }
