"""Networks and scoring functions, each as a module from encoded input to logits."""

import copy
import warnings
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from physattack.errors import InputError, first_line
from physattack.models.interception import LastSoftmax

Output = Literal["logits", "probabilities", "log_probabilities"]


class Frozen(nn.Module):
    """A module that stays in evaluation mode whatever its owner is told."""

    def __init__(self) -> None:
        super().__init__()
        self.training = False

    def train(self, mode: bool = True) -> Self:
        return self


class DeviceBound(Frozen):
    """A module that is built for one device, and that `.to()` builds again for another."""

    def __init__(self) -> None:
        super().__init__()
        self._device = torch.device("cpu")

    def _rebuild(self, device: torch.device) -> None:
        raise NotImplementedError

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        device = fn(torch.empty(0, device=self._device)).device
        if device != self._device:
            self._rebuild(device)
            self._device = device
        return self


def private_copy(module: nn.Module) -> nn.Module:
    """A copy in evaluation mode with no weight gradients. The user's own is never touched."""
    try:
        with torch.no_grad():  # or TorchScript's copies would stay tied to the original
            own = copy.deepcopy(module)
    except Exception as error:
        raise InputError(
            f"the model cannot be copied ({first_line(error)}). Pass a function that calls it."
        ) from error
    if not isinstance(own, torch.fx.GraphModule) or not hasattr(own, "_in_spec"):
        own.eval()  # an exported program has its mode baked in, and refuses the call
    for parameter in own.parameters():
        parameter.requires_grad_(False).grad = None
    return own


def scores_in(result: Any) -> Any:
    """The class scores in what a model returned: itself, its `logits`, or its first element."""
    if isinstance(result, dict) and result:
        return result.get("logits", next(iter(result.values())))
    if isinstance(result, tuple | list) and result and getattr(result[0], "ndim", 0) >= 2:
        return result[0]
    return getattr(result, "logits", result)


class Network(Frozen):
    """Runs `body` and turns its output into logits.

    `batch` is the only batch size that it accepts, or the range of them, if it has such a limit.
    """

    def __init__(
        self,
        body: Callable[[Tensor], Any],
        output: Output = "logits",
        batch: int | range | None = None,
    ) -> None:
        super().__init__()
        self.body, self.output = body, output
        self.memory_format: torch.memory_format | None = None
        self.batch_sizes = range(batch, batch + 1) if isinstance(batch, int) else batch

    def forward(self, inputs: Tensor) -> Tensor:
        if (sizes := self.batch_sizes) is None:
            return self._logits(inputs)
        return torch.cat([self._padded_logits(part, sizes) for part in inputs.split(sizes[-1])])

    def channels_last(self) -> "Network":
        """The same body, handed its images in the order that convolutions are fastest on."""
        same = Network(self.body, self.output, self.batch_sizes)
        same.memory_format = torch.channels_last
        return same

    def _padded_logits(self, inputs: Tensor, sizes: range) -> Tensor:
        count = len(inputs)
        missing = max(sizes.start - count, (sizes.start - count) % sizes.step)
        padding = inputs[:1].expand(missing, *inputs.shape[1:])
        return self._logits(torch.cat([inputs, padding]))[:count]

    def _logits(self, inputs: Tensor) -> Tensor:
        if self.memory_format is not None:
            inputs = inputs.contiguous(memory_format=self.memory_format)
        if self.output != "probabilities":
            return scores_in(self.body(inputs)).flatten(1).float()
        with LastSoftmax() as softmax:
            probabilities = scores_in(self.body(inputs))
        return softmax.logits_of(probabilities).flatten(1).float()


class ScoringFunction:
    """Calls a user's function with a NumPy array, or with a tensor if it will not take one."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._wants_tensor: bool | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        batch = inputs.detach().cpu().contiguous().clone()
        if self._wants_tensor is None:
            try:
                self._function(batch.numpy().copy())
                self._wants_tensor = False
            except (TypeError, AttributeError, RuntimeError):
                self._wants_tensor = True
        scores = scores_in(self._function(batch if self._wants_tensor else batch.numpy()))
        if not isinstance(scores, Tensor):
            scores = torch.from_numpy(np.array(scores, dtype=np.float32))
        return scores.detach().to(inputs.device)


class _ChannelsLast(Frozen):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, inputs: Tensor) -> Any:
        return self.body(inputs.contiguous(memory_format=torch.channels_last))


def faster_copy(module: nn.Module) -> nn.Module | None:
    """BatchNorm folded into the convolutions, channels last. The caller must check it."""
    from torch.fx.experimental.optimization import fuse

    try:
        with warnings.catch_warnings(action="ignore"):
            return _ChannelsLast(private_copy(fuse(module)))
    except Exception:  # tracing runs the user's code, which can raise anything
        return None
