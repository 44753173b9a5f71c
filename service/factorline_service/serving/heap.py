"""Keep a long-lived worker's memory use stable. The `malloc` calls are skipped if the C library is not glibc."""

import ctypes
import gc

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)


def limit_malloc_arenas() -> None:
    """Use one arena. By default each thread gets its own, and each arena stays at its peak size."""
    if hasattr(_libc, "malloc_trim"):
        _libc.mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    """Return freed memory to the operating system. Call it after a version has been unloaded."""
    gc.collect()
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)
