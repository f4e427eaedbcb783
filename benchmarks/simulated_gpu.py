"""A simulated CUDA device, which counts what would hold up a real one. It says nothing of time.

Tensors stay on the CPU, but those that were sent to `cuda` say that they are there. Its graphs are
as strict as CUDA's: a capture refuses to wait for the device or to copy from the host, and gives no
values. A replay runs the captured operators on the captured memory, and none of the Python.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CUDA, CPU = torch.device("cuda"), torch.device("cpu")
_WAITING = {
    "item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal", "allclose",
    "nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount",
    "multinomial", "inverse", "linalg_inv", "linalg_solve", "linalg_cholesky", "cholesky_solve",
}  # fmt: skip
_INDEXING = ("__getitem__", "__setitem__")


def _tensors(values: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _on_gpu(tensor: Tensor) -> bool:
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _destination(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """Return the type of the device that a call names for its result, if it names one."""
    if name in ("cpu", "cuda"):
        return name
    for place in (kwargs.get("device"), *(args[1:] if name == "to" else ())):
        if isinstance(place, Tensor):
            return "cuda" if _on_gpu(place) else "cpu"
        if isinstance(place, str | torch.device):
            return torch.device(place).type
    return None


def _waits(name: str, args: tuple[Any, ...]) -> bool:
    """Tell whether a call on the device's tensors needs their values on the host."""
    if name in _INDEXING:
        return any(_on_gpu(t) and (t.dtype == torch.bool or not t.ndim) for t in _tensors(args[1]))
    return name in _WAITING or (name == "repeat_interleave" and bool(_tensors(args[1:])))


class _Generator(torch.Generator):
    device = CPU

    def __new__(cls, device: torch.device | str = CPU) -> "_Generator":
        generator = super().__new__(cls)
        generator.device = torch.device(device)
        return generator


class _Graph(TorchDispatchMode):
    """Records operators with their very tensors, and replays them."""

    def __init__(self, counts: Counter[str]) -> None:
        super().__init__()
        self.counts, self.calls = counts, 0
        self.operators: list[tuple[Callable[..., Any], Any, Any, list[Tensor]]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.data_dependent_output in func.tags or (kwargs or {}).get("generator"):
            raise RuntimeError(f"{func} is not permitted when the stream is capturing")
        result = func(*args, **(kwargs or {}))
        given = {tensor.untyped_storage().data_ptr() for tensor in _tensors((args, kwargs))}
        made = [t for t in _tensors(result) if t.untyped_storage().data_ptr() not in given]
        if made or func._schema.is_mutable:
            self.operators.append((func, args, kwargs or {}, made))
        return result

    def forget_values(self) -> None:
        for *_, made in self.operators:
            for tensor in made:
                tensor.untyped_storage().fill_(255)  # NaN, or -1

    def replay(self) -> None:
        self.counts.update(inside=self.calls, outside=1)
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for func, args, kwargs, made in self.operators:
                for old, new in zip(made, _tensors(func(*args, **kwargs)), strict=False):
                    old.copy_(new)

    def pool(self) -> None:
        """Name no pool, since this graph shares no memory."""


class SimulatedGpu(TorchFunctionMode):
    """Counts the tensor calls `inside` and `outside` graphs, the `waits` and the `uploads`.

    A call counts if it makes, changes or reads a tensor, on either device. Asking for a shape does
    not, and a whole backward pass is one call. Each replay of a graph counts the captured calls as
    inside. Warming up, capturing, copying in and out, and the replay itself count as outside.
    """

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()
        self._sync_debug_mode: object = 0
        self._graph: _Graph | None = None

    def _transfer(self, kind: str) -> None:
        if self._graph or self._sync_debug_mode == "error":
            raise RuntimeError("called a synchronizing CUDA operation")
        self.counts[kind] += 1

    def _count_transfers(self, name: str, args: Any, given: list[Tensor], to: str | None) -> None:
        from_gpu = any(map(_on_gpu, given[:1] if name == "to" else given))
        if name in ("to", "cpu", "cuda", "tensor", "as_tensor"):
            if to and from_gpu != (to == "cuda"):
                self._transfer("waits" if from_gpu else "uploads")
        elif from_gpu and _waits(name, args):
            self._transfer("waits")
        elif from_gpu:
            mixed = any(tensor.ndim and not _on_gpu(tensor) for tensor in given)
            if name in _INDEXING and _on_gpu(args[0]):
                index = args[1] if isinstance(args[1], tuple) else (args[1],)
                if mixed or any(isinstance(part, list) for part in index):
                    self._transfer("uploads")
            elif name == "new_tensor":
                self._transfer("uploads")
            elif mixed or name in ("numpy", "__array__"):
                raise RuntimeError(f"{name}: expected all tensors to be on the same device")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, dict(kwargs or {})
        if name == "__get__" and (asked := func.__self__.__name__) in ("device", "is_cuda"):
            device = CUDA if _on_gpu(args[0]) else CPU
            return device if asked == "device" else device == CUDA
        if name in ("device", "_parse_to", "__set__", "_has_compatible_shallow_copy_type"):
            return func(*args, **kwargs)

        given, to = _tensors((args, kwargs)), _destination(name, args, kwargs)
        self._count_transfers(name, args, given, to)
        on_gpu = to == "cuda" if to else any(map(_on_gpu, given))
        if "device" in kwargs:
            kwargs["device"] = CPU
        if name == "to":
            args = [CPU if isinstance(arg, str | torch.device) else arg for arg in args]
        with self._graph if self._graph and on_gpu else nullcontext():
            result = args[0] if name == "cuda" else func(*args, **kwargs)
        if given and result is given[0] and on_gpu != _on_gpu(result):
            result = result.clone()
        for tensor in (made := _tensors(result)):
            tensor.untyped_storage().on_gpu = on_gpu
        if made or name in _WAITING or name in ("__setitem__", "_foreach_copy_"):
            self.counts["outside"] += 1
            if self._graph and on_gpu:
                self._graph.calls += 1
        return result

    @contextmanager
    def _capturing(self, graph: _Graph, pool: object = None) -> Iterator[None]:
        self._transfer("waits")  # torch.cuda.graph waits for the device first
        self.counts["captures"] += 1
        self._graph = graph
        try:
            yield
        finally:
            self._graph = None
            with torch._C.DisableTorchFunction():
                graph.forget_values()

    @contextmanager
    def installed(self) -> Iterator[Counter[str]]:
        """Stand in for CUDA, and yield the counts."""
        stream = mock.Mock()
        cuda = {
            "Stream": lambda: stream,
            "current_stream": lambda: stream,
            "stream": nullcontext,
            "get_sync_debug_mode": lambda: self._sync_debug_mode,
            "set_sync_debug_mode": lambda mode: setattr(self, "_sync_debug_mode", mode),
            "CUDAGraph": lambda: _Graph(self.counts),
            "graph": self._capturing,
        }
        with ExitStack() as stack:
            stack.enter_context(mock.patch.multiple(torch.cuda, **cuda))
            stack.enter_context(mock.patch.object(torch, "Generator", _Generator))
            stack.enter_context(self)
            yield self.counts
