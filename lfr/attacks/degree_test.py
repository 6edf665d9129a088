"""The test that a degree distribution has not changed noticeably (Zügner et al., 2018)."""

import numpy as np

MIN_DEGREE = 2
THRESHOLD = 0.004


def _summary(degrees: np.ndarray) -> np.ndarray:
    """[2, ...]: what each degree adds to the count n and to the sum S of log degrees."""
    counted = degrees >= MIN_DEGREE
    return np.stack([counted, np.log(np.maximum(degrees, 1), dtype=np.float64) * counted])


def _log_likelihood(count: np.ndarray, log_sum: np.ndarray) -> np.ndarray:
    """ℓ = n ln α + nα ln 2 − (α + 1) S of the best power law; 0 for an empty sample."""
    alpha = 1 + count / np.maximum(log_sum - count * np.log(MIN_DEGREE - 0.5), 1e-12)
    return count * np.log(alpha) + count * alpha * np.log(MIN_DEGREE) - (alpha + 1) * log_sum


class DegreeTest:
    """Compares the `current` degrees, after one more flip, with the `clean` ones."""

    def __init__(self, clean: np.ndarray, current: np.ndarray) -> None:
        self._clean, self._current = (self._total(degrees) for degrees in (clean, current))

    @staticmethod
    def _total(degrees: np.ndarray) -> np.ndarray:
        histogram = np.bincount(degrees)
        return _summary(np.arange(len(histogram))) @ histogram

    def passes(self, first: np.ndarray, second: np.ndarray, change: np.ndarray | int) -> np.ndarray:
        """For flips between nodes of degrees `first` and `second` that both move by `change`."""
        count, log_sum = self._current
        for degrees in (first, second):
            more, larger = _summary(degrees + change) - _summary(degrees)
            count, log_sum = count + more, log_sum + larger
        clean_count, clean_sum = self._clean
        apart = _log_likelihood(clean_count, clean_sum) + _log_likelihood(count, log_sum)
        together = _log_likelihood(clean_count + count, clean_sum + log_sum)
        return 2 * (apart - together) < THRESHOLD
