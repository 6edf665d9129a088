"""The points that a tuner tries, where its spaces are too large to try whole."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from lfr.core.spaces import Space
from lfr.runtime.progress import bar

#: Of the sampler and of each trial's training. It is fixed, so that a cell's seeds share a search.
SEED = 0
#: By dimension, a number in its range or the place of one of its values.
Point = dict[str, Any]


def _rounded(value: Any, space: Space) -> Any:
    """To three digits, so that a choice can be typed as it is printed."""
    if not isinstance(value, float):
        return value
    return min(max(float(f"{value:.3g}"), space.low), space.high)


def sample(
    spaces: Mapping[str, Space], first: Point, trials: int, score: Callable[[Point], float]
) -> None:
    """Score `first`, then points at random, then those of the tree-structured Parzen estimator."""
    import optuna  # noqa: PLC0415  It is slow to import.

    kinds = optuna.distributions
    distributions: dict[str, Any] = {}
    for key, space in spaces.items():
        if space.values:
            distributions[key] = kinds.CategoricalDistribution(range(len(space.values)))
        else:
            kind: Any = (
                kinds.IntDistribution if isinstance(space.low, int) else kinds.FloatDistribution
            )
            distributions[key] = kind(space.low, space.high, log=space.log)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        at_random = min(10, math.ceil(trials / 2))
        sampler = optuna.samplers.TPESampler(seed=SEED, n_startup_trials=at_random)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.enqueue_trial(first)
        for number in bar(range(trials), "tuning"):
            trial = study.ask(distributions)
            point = {key: _rounded(value, spaces[key]) for key, value in trial.params.items()}
            study.tell(trial, score(point if number else first))
    finally:
        optuna.logging.set_verbosity(verbosity)
