"""Reduce the overhead of Python's cyclic garbage collector in short-lived commands."""

import atexit
import gc

_COLLECTION_THRESHOLD = 50_000


def reduce_garbage_collection() -> None:
    """Collect less often, and not at exit: imports and rows allocate many objects but few reference cycles."""
    gc.set_threshold(_COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)
