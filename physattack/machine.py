"""Tuning memory management and the thread count for the command line and its workers.

Importing physattack as a library changes neither.
"""

import atexit
import ctypes
import gc
import os
import platform

from loky import cpu_count

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MIB = 2**20
_SPINS = 3000
"""How often an idle OpenMP thread looks for work before it sleeps. OpenMP's default is 300,000."""


def keep_freed_memory() -> None:
    """Tell glibc to keep freed memory for reuse, and not to return it to the system.

    Otherwise each model pass must fault in the pages that the last one freed. With the memory kept,
    the reference model's gradients are computed 1.28 times as fast.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)  # the largest value that glibc accepts
        mallopt(_M_TRIM_THRESHOLD, 256 * _MIB)


def collect_garbage_seldom() -> None:
    """Make Python's full garbage collections rarer, and skip the one at exit.

    Each walks every object that importing PyTorch and pandas made, and finds little. Young
    garbage, which may hold tensors, is collected as often as before.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 100)
    atexit.register(gc.freeze)


def share_the_cores() -> None:
    """Limit OpenMP to the cores that this process may use, and make idle threads sleep soon.

    Call this before PyTorch is imported. Environment variables that the user has set are kept. By
    default OpenMP starts a thread for each core of the host, whatever a container's quota, and
    waiting threads spin for long, which on a busy machine starves the thread that they wait for.
    They must not sleep at once either: a step of a search has hundreds of tiny parallel operations,
    and waking a thread for each takes longer than the operation.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        os.environ.setdefault("GOMP_SPINCOUNT", str(_SPINS))
    if (allowed := cpu_count()) < (os.cpu_count() or 1):
        os.environ.setdefault("OMP_NUM_THREADS", str(allowed))
