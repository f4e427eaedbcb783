"""PyTorch files: weights with a factory, exported programs and TorchScript."""

import pickle
import warnings
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from physattack.errors import InputError, first_line
from physattack.models.exported import Exported

_OPT_IN = "If you trust where it came from, add 'allow_code: true' to the card."


def program_kind(path: Path) -> str | None:
    """'TorchScript' or 'exported program' for a file that holds code as well as weights."""
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        names = [name.rsplit("/", 1)[-1] for name in archive.namelist()]
    if "constants.pkl" in names:
        return "TorchScript"
    return (
        "exported program" if path.suffix.lower() == ".pt2" or "archive_format" in names else None
    )


def load_program(path: Path, kind: str, allow_code: bool) -> nn.Module:
    if not allow_code:
        raise InputError(f"{path}: loading this {kind} file can run code. {_OPT_IN}")
    try:
        with warnings.catch_warnings(action="ignore"):
            if kind == "TorchScript":
                return torch.jit.load(path, map_location="cpu")
            with path.open("rb") as file:
                return Exported(torch.export.load(file))
    except Exception as error:
        raise InputError(f"{path}: not a readable {kind} file: {first_line(error)}") from error


def _read_checkpoint(path: Path, allow_code: bool) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            if not allow_code:
                raise
            return torch.load(path, map_location="cpu", weights_only=False)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path}: this is not a plain weights file; loading it could run code. {_OPT_IN}"
        ) from error
    except Exception as error:
        raise InputError(f"{path}: not a readable weights file: {first_line(error)}") from error


def _matching(state: Mapping[str, Any], wanted: Mapping[str, Tensor], path: Path) -> dict[str, Any]:
    """The saved weights under the factory's names, less any wrapper's prefix ('model.')."""
    needed = [key for key in wanted if not key.endswith("num_batches_tracked")]
    prefixes = [key.removesuffix(needed[0]) for key in state if needed and key.endswith(needed[0])]
    fitting = [p for p in prefixes if all(p + key in state for key in needed)] if needed else [""]
    if len(fitting) > 1 and "" not in fitting:
        raise InputError(
            f"{path} holds several copies of the network ({', '.join(fitting)}). Save just one."
        )
    if not fitting:
        missing = [key for key in needed if key not in state]
        raise InputError(
            f"{path} does not fit the factory's network: it lacks {', '.join(missing[:3])}; "
            f"it has {', '.join(list(state)[:3])}."
        )
    prefix = min(fitting, key=len)
    return {key.removeprefix(prefix): v for key, v in state.items() if key.startswith(prefix)}


def load_weights(path: Path, factory: Callable[[], Any] | None, allow_code: bool) -> nn.Module:
    """safetensors, a state dict or a Lightning checkpoint, into the factory's network."""
    state = _read_checkpoint(path, allow_code)
    if isinstance(state, nn.Module):
        return state
    if factory is None:
        raise InputError(
            f"{path} holds weights only. Add 'factory: path/to/file.py:callable' to the card."
        )
    for key in ("state_dict", "model_state_dict", "model", "net"):
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    try:
        with torch.random.fork_rng([]):
            network = factory()
    except Exception as error:
        raise InputError(f"the factory for {path} failed: {first_line(error)}") from error
    if not isinstance(network, nn.Module) or not isinstance(state, Mapping):
        raise InputError(f"{path} must hold named weights, and the factory give an nn.Module.")
    try:
        network.load_state_dict(_matching(state, network.state_dict(), path))
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:400]
        raise InputError(f"{path} does not fit the factory's network: {detail}") from error
    return network
