"""Features on scales that a network cannot train on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from lfr.core.graph import row_indices
from lfr.data.limits import check_size
from lfr.data.options import Scale, listed

#: A column's scale is its largest absolute value.
HUGE, TINY, TIMES_THE_MEDIAN = 1e4, 1e-3, 100


def scaled(x: sp.csr_array, scale: Scale, source: str) -> sp.csr_array:
    if scale == "none":
        return x
    x = x.astype(np.float64)
    if scale == "row":
        sums = abs(x).sum(axis=1)
        x.data /= np.where(sums > 0, sums, 1)[row_indices(x)]
        return x
    check_size(Path(source), unpacked_bytes=8 * x.shape[0] * x.shape[1])
    dense = x.toarray()
    dense -= dense[0].copy()  # makes a constant column exactly 0, which its mean may not
    dense -= dense.mean(0)
    spread = dense.std(0)
    return sp.csr_array(dense / np.where(spread > 0, spread, 1))


def scale_warning(x: sp.csr_array, names: Sequence[str] | None, source: str) -> str | None:
    if not x.nnz:
        return f"{source}: every feature is 0. Leave the features out, or correct them."
    scales = abs(x).max(axis=0).toarray().ravel()
    median = np.quantile(scales[scales > 0], 0.5, method="lower")
    wild = np.flatnonzero(scales >= min(HUGE, TIMES_THE_MEDIAN * max(median, 1)))
    if len(wild):
        shown = listed((names[i] for i in wild.tolist()) if names else wild)
        cause = (
            f"feature column {shown} reaches {scales.max():.3g} (the median column {median:.3g})"
        )
    elif scales.max() < TINY:
        cause = f"no feature exceeds {scales.max():.3g}"
    else:
        return None
    return (
        f"{source}: {cause}, which can spoil training. Rescale it, or add "
        "dataset.scale_features=standardize"
    )
