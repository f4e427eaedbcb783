"""Seeing inside a network while it runs, without changing it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_STAIRCASES = {"round", "floor", "ceil", "trunc", "fix"}
_SIGNS = {"sign", "sgn", "heaviside"}


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", "").split(".")[0]  # exported graphs say "sign.default"


class StraightThrough(TorchFunctionMode):
    """Keep the value of each rounding or sign step, and give it the gradient of a smooth stand-in.

    Athalye, Carlini and Wagner, ICML 2018. `steps` counts those met.
    """

    def __init__(self) -> None:
        super().__init__()
        self.steps = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), _name(func)
        if name not in _STAIRCASES and name not in _SIGNS:
            return result
        value = args[0] if args else None
        if not (isinstance(value, Tensor) and value.requires_grad):
            return result
        self.steps += 1
        if name in _SIGNS and value.ndim > 1:
            # Inputs near zero are the ones an attack can flip; "near" is relative to their spread.
            others = tuple(range(1, value.ndim))
            spread = value.detach().square().mean(others, keepdim=True).sqrt().clamp(min=1e-12)
            value = F.softsign(value / (0.2 * spread))
        return result.detach() + (value - value.detach())


class LastSoftmax(TorchFunctionMode):
    """Remember what went into the last softmax: probabilities saturate, logits do not."""

    def __init__(self) -> None:
        super().__init__()
        self._last: tuple[Tensor, Tensor] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if _name(func) in ("softmax", "_softmax") and args:
            self._last = (args[0], result)
        return result

    def logits_of(self, probabilities: Tensor) -> Tensor:
        if self._last and self._last[1] is probabilities:
            return self._last[0]
        return probabilities.clamp(min=torch.finfo(probabilities.dtype).tiny).log()
