"""The C allocator of the command's own process. A program that imports us keeps its settings."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MIB = 2**20


def keep_freed_memory() -> None:
    """glibc hands a pass's activations back to the system, and the next faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)  # the most that it takes
        mallopt(_M_TRIM_THRESHOLD, 256 * _MIB)
