"""Numba's compiler, with a cache outside the installation and apart for each processor."""

import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llvmlite import binding
from numba import config, njit
from numba.core.codegen import get_host_cpu_features

#: Numba numbers its files in order of arrival, so two kinds of node that compile at the same
#: time into one folder can be left with each other's machine code.
_FEATURES = zlib.crc32(get_host_cpu_features().encode())
_ROOT = config.CACHE_DIR or os.path.expanduser("~/.cache/lfr/numba")  # noqa: PTH111  Needs no home.
CACHE = Path(_ROOT, f"{binding.get_host_cpu_name()}-{_FEATURES:08x}")


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` with these options, cached, and without the GIL."""

    def decorate(function: Callable[..., Any]) -> Any:
        usual, config.CACHE_DIR = config.CACHE_DIR, str(CACHE)  # for our kernels only
        try:
            return njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # no folder can be written, so each process compiles for itself
            return njit(nogil=True, **options)(function)
        finally:
            config.CACHE_DIR = usual

    return decorate
