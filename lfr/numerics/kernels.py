"""An epoch's inner loops, compiled for the CPU.

Dense arrays are contiguous float32. `load` and `store` count them in runs of 16 values.
"""

import numpy as np

from lfr.numerics.jit import kernel
from lfr.numerics.simd import compiled, first, load, splat, store, swap, where_bits, where_positive

#: A tile's share of the dense operand, 96 rows of 64 values, stays in the first-level cache, and
#: the sums for its 512 rows in the second.
TILE_COLUMNS, TILE_ROWS = 96, 512

#: Tile starts, then each run's row and start, then each entry's column and value.
Tiles = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@kernel()
def tiles_of(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int) -> Tiles:
    """A sorted CSR matrix in tiles. A run is one row's entries in one tile.

    A tile lists its runs by length, so that the processor predicts where each one ends.
    """
    height, across = len(starts) - 1, -(-width // TILE_COLUMNS)
    most = min(len(values), height * across)
    tile_starts = np.zeros(-(-height // TILE_ROWS) * across + 1, np.uint32)
    run_rows, run_starts = np.empty(most, np.uint16), np.zeros(most + 1, np.uint32)
    places, ordered = np.empty(len(values), np.uint16), np.empty_like(values)
    cursors, tile, run, entry = starts[:-1].copy(), 0, 0, 0
    for top in range(0, height, TILE_ROWS):
        lengths = np.empty(min(TILE_ROWS, height - top), np.int64)
        for left in range(0, width, TILE_COLUMNS):
            for row in range(len(lengths)):
                stop = cursors[top + row]
                while stop < starts[top + row + 1] and columns[stop] < left + TILE_COLUMNS:
                    stop += 1
                lengths[row] = stop - cursors[top + row]
            for row in np.argsort(lengths):
                if lengths[row]:
                    for source in range(cursors[top + row], cursors[top + row] + lengths[row]):
                        places[entry], ordered[entry] = 4 * (columns[source] - left), values[source]
                        entry += 1
                    cursors[top + row] += lengths[row]
                    run_rows[run], run_starts[run + 1] = 4 * row, entry
                    run += 1
            tile += 1
            tile_starts[tile] = run
    return tile_starts, run_rows, run_starts, places, ordered


@compiled
def tiled_product(
    tiles: Tiles, h: np.ndarray, out: np.ndarray, panel: np.ndarray, sums: np.ndarray
) -> None:
    """64 columns at a time. `panel` [TILE_COLUMNS, 64] and `sums` [TILE_ROWS, 64] are scratch."""
    tile_starts, run_rows, run_starts, places, values = tiles
    stride, across = h.shape[1] // 16, -(-len(h) // TILE_COLUMNS)
    for top in range(0, len(out), TILE_ROWS):
        height = min(TILE_ROWS, len(out) - top)
        for offset in range(0, stride, 4):
            for place in range(4 * height):
                store(sums, place, splat(0.0))
            for step in range(across):
                left, tile = step * TILE_COLUMNS, top // TILE_ROWS * across + step
                for row in range(min(TILE_COLUMNS, len(h) - left)):
                    for part in range(4):
                        store(panel, 4 * row + part, load(h, (left + row) * stride + offset + part))
                for run in range(np.uint64(tile_starts[tile]), np.uint64(tile_starts[tile + 1])):
                    at = np.int64(run_rows[run])
                    a, b = load(sums, at), load(sums, at + 1)
                    c, d = load(sums, at + 2), load(sums, at + 3)
                    stop = np.uint64(run_starts[run + np.uint64(1)])
                    for entry in range(np.uint64(run_starts[run]), stop):
                        value, source = splat(values[entry]), np.int64(places[entry])
                        a = a + value * load(panel, source)
                        b = b + value * load(panel, source + 1)
                        c = c + value * load(panel, source + 2)
                        d = d + value * load(panel, source + 3)
                    store(sums, at, a)
                    store(sums, at + 1, b)
                    store(sums, at + 2, c)
                    store(sums, at + 3, d)
            for row in range(height):
                for part in range(4):
                    store(out, (top + row) * stride + offset + part, load(sums, 4 * row + part))


@compiled
def mask(h: np.ndarray, bits: np.ndarray, nodes: np.ndarray, scale: float, out: np.ndarray) -> None:
    """Row i of `h`, times `scale` where row nodes[i] of `bits` (uint16) is set, and 0 elsewhere."""
    stride, factor = h.shape[1] // 16, splat(scale)
    for row in range(len(h)):
        for part in range(stride):
            at = row * stride + part
            store(out, at, where_bits(bits[nodes[row] * stride + part], load(h, at) * factor))


@compiled
def activate(h: np.ndarray, bias: np.ndarray) -> None:
    """ReLU(h + bias) in place. NaN stays NaN."""
    stride, zero = h.shape[1] // 16, splat(0.0)
    for row in range(len(h)):
        for part in range(stride):
            value = load(h, row * stride + part) + load(bias, part)
            store(h, row * stride + part, value - where_positive(zero - value, value))


@compiled
def activate_backward(grad: np.ndarray, h: np.ndarray, out: np.ndarray, total: np.ndarray) -> None:
    """`grad` where `h` is positive, and its column sums added to `total`."""
    stride = h.shape[1] // 16
    for row in range(len(h)):
        for part in range(stride):
            at = row * stride + part
            value = where_positive(load(h, at), load(grad, at))
            store(out, at, value)
            store(total, part, load(total, part) + value)


@compiled
def pair_dots(h: np.ndarray, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    stride = h.shape[1] // 16
    for pair in range(len(out)):
        u, v, total = left[pair] * stride, right[pair] * stride, splat(0.0)
        for part in range(stride):
            total = total + load(h, u + part) * load(h, v + part)
        total = total + swap(total, 8)
        total = total + swap(total, 4)
        total = total + swap(total, 2)
        out[pair] = first(total + swap(total, 1))


@kernel(fastmath={"reassoc", "contract"}, _nrt=False)
def entry_dots(
    starts: np.ndarray, columns: np.ndarray, left: np.ndarray, right: np.ndarray, out: np.ndarray
) -> None:
    """left_i · right_j at each entry (i, j) of a CSR pattern. The rows may have any width."""
    for row in range(len(left)):
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column, total = np.uint64(columns[entry]), np.float32(0)
            for place in range(left.shape[1]):
                total += left[row, place] * right[column, place]
            out[entry] = total
