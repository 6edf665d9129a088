"""The places of each row's largest values."""

import numpy as np
import torch
from torch import Tensor

#: NumPy returns a place for every value, so it gets a few rows at a time.
ROWS_AT_ONCE = 32


def largest_columns(scores: Tensor, count: int) -> Tensor:
    """[N, count], ascending. For 64 columns on a CPU, NumPy takes a quarter of `topk`'s time."""
    if not scores.is_cpu:
        return scores.topk(count, 1, sorted=False).indices.sort(1).values
    found = [
        np.sort(np.argpartition(rows.numpy(), -count)[:, -count:])
        for rows in scores.split(ROWS_AT_ONCE)
    ]
    return torch.from_numpy(np.concatenate(found))
