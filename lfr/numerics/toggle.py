"""Kernels for a graph that is used once: flipping its pairs, and multiplying by some rows."""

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
    codes = np.sort(np.concatenate((u * size + v, v * size + u)))
    growth = np.zeros(size + 1, np.int32)
    new_columns = np.empty(len(columns) + len(codes), np.int32)
    places = np.empty(len(new_columns), np.int64)
    read = written = 0
    for index in range(len(codes) + 1):
        row, column = divmod(codes[index], size) if index < len(codes) else (size - 1, size)
        stop = max(read, starts[row])
        while stop < starts[row + 1] and columns[stop] < column:
            stop += 1
        for step in range(stop - read):  # the entries between two flips stay as they are
            new_columns[np.uint64(written + step)] = columns[np.uint64(read + step)]
            places[np.uint64(written + step)] = read + step
        written += stop - read
        read = stop
        if read < starts[row + 1] and columns[read] == column:
            read += 1
            growth[row + 1] -= 1
        elif column < size:
            new_columns[written], places[written] = column, -1
            written += 1
            growth[row + 1] += 1
    new_starts = (starts + growth.cumsum()).astype(np.int32)
    return new_starts, new_columns[:written], places[:written]


@kernel()
def reached(starts: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The columns that these rows have, ascending."""
    is_reached = np.zeros(len(starts) - 1, np.bool_)
    for row in rows:
        for entry in range(starts[row], starts[row + 1]):
            is_reached[columns[entry]] = True
    return np.flatnonzero(is_reached)


@kernel(fastmath=True)
def product(
    matrix: tuple[np.ndarray, np.ndarray, np.ndarray],
    scale: np.ndarray,
    self_loops: float,
    outputs: np.ndarray,
    inputs: np.ndarray,
    h: np.ndarray,
) -> np.ndarray:
    """The rows `outputs` of S (M + self_loops · I) S h, with S = diag(`scale`).

    M is the CSR `matrix` (starts, columns, values), whose pattern includes the diagonal. `h` holds
    the rows `inputs`, which include all that are read.
    """
    starts, columns, values = matrix
    place = np.empty(len(scale), np.uint32)
    for index, node in enumerate(inputs):
        place[node] = index
    result = np.zeros((len(outputs), h.shape[1]), np.float32)
    for index, row in enumerate(outputs):
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column = np.uint64(columns[entry])
            weight = values[entry] + np.float32(self_loops if column == row else 0)
            weight *= scale[row] * scale[column]
            source = place[column]
            for unit in range(h.shape[1]):
                result[index, unit] += weight * h[source, unit]
    return result
