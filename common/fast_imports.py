"""Importing torch, Flower and Ray faster, in a process of our own."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

YOUNG_ONLY = 10_000, 2**31 - 1


@contextmanager
def loading() -> Iterator[None]:
    """Around large imports. Their objects live for ever, so the garbage collector is told not to walk them again.

    Nothing that is alive by then is ever collected as part of a cycle. So this is not for a user's process.
    """
    usual, known = gc.get_threshold(), len(sys.modules)
    gc.set_threshold(*YOUNG_ONLY)
    try:
        yield
    finally:
        if len(sys.modules) > known:
            gc.freeze()
        gc.set_threshold(*usual)
