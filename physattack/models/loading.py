"""From a model file of any supported kind to a Source."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from physattack.errors import InputError
from physattack.models.assembly import LoadedModel, from_module
from physattack.models.exported import Exported
from physattack.models.networks import Network, Output
from physattack.models.weights import load_program, load_weights, program_kind

MAX_BYTES = 2 * 2**30


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def model_files(path: Path) -> list[Path]:
    """The file, and any that hold its weights."""
    if not is_onnx(path):
        return [path]
    from physattack.models.onnx_runtime import external_files

    return [path, *external_files(path)]


def require_model_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path}: no such model file.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 30} GiB.")


def load_module(path: Path, factory: Callable[[], Any] | None, allow_code: bool) -> nn.Module:
    if kind := program_kind(path):
        return load_program(path, kind, allow_code)
    return load_weights(path, factory, allow_code)


def load_model_file(
    path: Path,
    output: Output = "logits",
    factory: Callable[[], Any] | None = None,
    allow_code: bool = False,
) -> LoadedModel:
    require_model_file(path)
    if is_onnx(path):
        from physattack.models.onnx_runtime import load_onnx

        return load_onnx(path, output)
    if not isinstance(module := load_module(path, factory, allow_code), Exported):
        return from_module(module, output)
    network = Network(module, output, module.batch_sizes)
    return LoadedModel(network, (lambda: network,))
