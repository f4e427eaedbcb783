"""From a model file of any supported kind to a LoadedModel."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from physattack.errors import InputError
from physattack.models.formats.foreign_formats import refuse_foreign_format
from physattack.models.formats.torch_modules import from_module
from physattack.models.formats.weights import load_program, load_weights, program_kind
from physattack.models.networks import LoadedModel

MAX_BYTES = 2 * 2**30


@dataclass(frozen=True)
class ModelFile:
    """`weights_key` names one of several sets of weights in a checkpoint."""

    path: Path
    factory: Callable[[], Any] | None = None
    allow_code: bool = False
    weights_key: str | None = None


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def model_files(path: Path) -> list[Path]:
    """The file, and any that hold its weights."""
    if not is_onnx(path):
        return [path]
    from physattack.models.formats.onnx_runtime import external_files

    return [path, *external_files(path)]


def require_model_file(path: Path) -> None:
    refuse_foreign_format(path)
    if not path.is_file():
        raise InputError(f"{path}: no such model file.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 30} GiB.")


def load_module(file: ModelFile) -> tuple[nn.Module, tuple[str, ...]]:
    """With notes on what was chosen from the file."""
    if kind := program_kind(file.path):
        return load_program(file.path, kind, file.allow_code), ()
    return load_weights(file.path, file.factory, file.allow_code, file.weights_key)


def load_model_file(file: ModelFile) -> LoadedModel:
    require_model_file(file.path)
    if is_onnx(file.path):
        from physattack.models.formats.onnx_runtime import load_onnx

        return load_onnx(file.path)
    module, notes = load_module(file)
    return replace(from_module(module), notes=notes)
