"""How floating-point numbers are computed while a model runs. Each setting is put back after."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

_SMALLEST_DOUBLE = 5e-324
_FENV_BYTES = 256  # more than C's fenv_t takes on any platform
_this_thread = threading.local()


@contextmanager
def full_precision() -> Iterator[None]:
    """A GPU's convolutions keep 10 bits by default, and many programs ask the same of matmul.

    That is enough for gradients, but can flip the reading of an image that lies on the boundary.
    """
    backends: Any = torch.backends
    operators = (
        backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul,
        backends.mkldnn.conv, backends.mkldnn.matmul,
    )  # fmt: skip
    settings = [(operator, operator.fp32_precision) for operator in operators]
    reduced = [(operator, before) for operator, before in settings if before in ("tf32", "bf16")]
    for operator, _ in reduced:
        operator.fp32_precision = "ieee"
    try:
        yield
    finally:
        for operator, before in reduced:
            operator.fp32_precision = before


@cache
def _openmp() -> ctypes.CDLL | None:
    """PyTorch's own library, through which its OpenMP runtime and the C library are found."""
    if sys.platform == "win32":
        return None
    library = ctypes.CDLL(torch._C.__file__)
    needed = ("GOMP_parallel", "fegetenv", "fesetenv")
    return library if all(hasattr(library, name) for name in needed) else None


def _set_flushing(on: bool) -> None:
    """`torch.set_flush_denormal` reaches only its caller, so each worker then copies that state."""
    torch.set_flush_denormal(on)
    if (threads := torch.get_num_threads()) > 1 and (library := _openmp()):
        state = ctypes.create_string_buffer(_FENV_BYTES)
        library.fegetenv(state)
        library.GOMP_parallel(library.fesetenv, state, threads, 0)


@contextmanager
def flushed_denormals() -> Iterator[None]:
    """Take numbers below 1.2e-38 as zero. An x86 CPU is tens of times slower on them.

    Weight decay leaves such numbers in the dead channels of real models.
    """
    if getattr(_this_thread, "flushing", False):
        yield
        return
    before = _SMALLEST_DOUBLE * 2 == 0  # PyTorch has no call that reads the setting
    _set_flushing(True)
    _this_thread.flushing = True
    try:
        yield
    finally:
        _this_thread.flushing = False
        _set_flushing(before)
