"""Choosing among a method's settings. No test result is read here."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from lfr.report.variants import Variant

ON_VALIDATION = "Of a method's settings, only the best on the validation nodes can be bold."


def _scores(variant: Variant) -> dict[tuple[int, int], float]:
    rows = (row for row in variant.finished if row.val_accuracy is not None)
    return {(row.split_seed, row.seed): row.val_accuracy for row in rows}


def _mean(variant: Variant, runs: Iterable[tuple[int, int]]) -> float:
    scores = _scores(variant)
    return variant.mean((split_seed, scores[split_seed, seed]) for split_seed, seed in runs)


def validation_mean(variant: Variant) -> float | None:
    scores = _scores(variant)
    return _mean(variant, scores) if scores else None


def best_on_validation(candidates: Sequence[Variant]) -> Variant:
    """The best over the runs that all share, if any. A tie goes to the shipped settings."""
    if len(candidates) == 1:
        return candidates[0]
    ordered = sorted(candidates, key=lambda variant: (not variant.finished, variant.rank()))
    scores = {variant: _scores(variant) for variant in ordered if _scores(variant)}
    if not scores:
        return ordered[0]
    shared = set.intersection(*map(set, scores.values()))
    return max(scores, key=lambda v: round(_mean(v, shared or scores[v]), 9))


def winners(entrants: Iterable[tuple[Hashable, Variant]]) -> dict[Variant, list[Variant]]:
    """The best of each group of variants with the same key, and that whole group."""
    groups = defaultdict(list)
    for key, variant in entrants:
        groups[key].append(variant)
    return {best_on_validation(group): group for group in groups.values()}
