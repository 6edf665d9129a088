"""Keeps glibc from returning an epoch's activations to the kernel, only to fault them in again."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

HUGE_PAGE_BLOCK = 2**28
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
_KEEP = {M_MMAP_MAX: 0, M_TRIM_THRESHOLD: -1}
#: glibc has no way to read its settings. These are the ones that it adapts to by itself.
_USUAL = {M_MMAP_MAX: 2**16, M_MMAP_THRESHOLD: 2**25, M_TRIM_THRESHOLD: 2**26}
_reusing = ContextVar("reusing", default=False)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """On large graphs, page faults would otherwise take half of an epoch."""
    if _GLIBC is None or _reusing.get():
        yield
        return
    token = _reusing.set(True)
    for setting in _KEEP.items():
        _GLIBC.mallopt(*setting)
    # NumPy asks for huge pages for this block, and they outlast it: the tensors that then take its
    # place miss the address cache far less often. It is never touched, so it costs no memory.
    np.empty(HUGE_PAGE_BLOCK, np.uint8)
    try:
        yield
    finally:
        _reusing.reset(token)
        for setting in _USUAL.items():
            _GLIBC.mallopt(*setting)
        _GLIBC.malloc_trim(0)
