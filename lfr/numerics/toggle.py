"""A graph with some pairs flipped, in the time of one pass over its edges."""

import numpy as np

from lfr.numerics.jit import kernel


@kernel()
def toggled(
    starts: np.ndarray, columns: np.ndarray, pairs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A symmetric CSR pattern with sorted rows, without those `pairs` that it has, with the others.

    Returns the new starts and columns, and each entry's place in the old pattern, or -1.
    """
    size = len(starts) - 1
    u, v = pairs[:, 0].astype(np.int64), pairs[:, 1].astype(np.int64)
    codes = np.sort(np.concatenate((u * size + v, v * size + u, np.full(1, size * size))))
    new_starts = np.zeros(size + 1, np.int32)
    new_columns = np.empty(len(columns) + len(codes), np.int32)
    places = np.empty(len(new_columns), np.int64)
    written = flip = 0
    for row in range(size):
        entry = starts[row]
        while True:
            old = columns[entry] if entry < starts[row + 1] else size
            flipped = min(codes[flip] - row * size, size)
            if old == size and flipped == size:
                break
            if old != flipped:
                new_columns[written] = min(old, flipped)
                places[written] = entry if old < flipped else -1
                written += 1
            entry += old <= flipped
            flip += flipped <= old
        new_starts[row + 1] = written
    return new_starts, new_columns[:written], places[:written]
