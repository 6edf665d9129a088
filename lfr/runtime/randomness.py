"""Random generators that depend on a seed and a stage, never on what ran before."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def generator(seed: int, stage: str, *indices: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(stage.encode()), *indices])


@contextmanager
def seeded_torch(seed: int, stage: str, device: torch.device) -> Iterator[None]:
    """Seed torch's global state for other libraries' code, and put it back afterwards."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(int(generator(seed, stage).integers(2**31)))
        yield
