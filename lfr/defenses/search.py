"""The search for a backbone's and a defense's `auto` settings together, in so many trials.

A defense's grid alone needs no search: `tuning.tune` tries all of it.
"""

import itertools
import json
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from lfr.core.errors import Diverged, Unsupported
from lfr.core.spaces import Space
from lfr.defenses.base import Defense
from lfr.defenses.tuning import UNUSABLE, candidates, undecided
from lfr.models import Backbone
from lfr.runtime.progress import Checkpoint, bar

log = logging.getLogger(__name__)

#: Of the sampler and of each trial's training. It is fixed, so that a cell's seeds share a search.
SEED = 0
#: By dimension, a number in its range or the place of one of its values.
Point = dict[str, Any]
#: A `point`, its `settings` as a row names them, and its `score`: None if it could not train.
Trial = dict[str, Any]
#: Trains with these settings, and returns the score on the validation items.
Judge = Callable[[Backbone, Defense, Checkpoint], float]
#: The dimension that runs through the candidates of the defense's grid.
GRID = "grid"


def chosen_settings(asked: tuple[Backbone, Defense], settled: tuple[Backbone, Defense]) -> Point:
    """What each `auto` became. A defense's settings go by their own names."""
    backbone = {f"backbone.{name}": getattr(settled[0], name) for name in asked[0].spaces()}
    names = [*undecided(asked[1]), *asked[1].spaces()]
    return to_jsonable_python({name: getattr(settled[1], name) for name in names} | backbone)


@contextmanager
def _quiet_optuna() -> Iterator[Any]:
    import optuna  # noqa: PLC0415  It is slow to import.

    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield optuna
    finally:
        optuna.logging.set_verbosity(before)


class Search:
    """The first trial has the default settings. Of trials that tie, the earliest is chosen."""

    def __init__(self, backbone: Backbone, defense: Defense, trials: int) -> None:
        self._backbone, self._defense, self._candidates = backbone, defense, candidates(defense)
        self._spaces = {
            f"{method.config_group()}.{name}": space
            for method in (backbone, defense)
            for name, space in method.spaces().items()
        }
        if len(self._candidates) > 1:
            self._spaces[GRID] = Space(values=tuple(range(len(self._candidates))), first=0)
        points = math.prod(len(space.values) or math.inf for space in self._spaces.values())
        self._exhaustive = points <= trials
        #: Fewer than were asked for, if the space has no more points.
        self.trials = int(min(points, trials))

    def at(self, point: Point) -> tuple[Backbone, Defense]:
        values: dict[str, dict[str, Any]] = {"backbone": {}, "defense": {}}
        for key, space in self._spaces.items():
            if key != GRID:
                group, _, name = key.partition(".")
                values[group][name] = space.values[point[key]] if space.values else point[key]
        defense = self._candidates[point.get(GRID, 0)].searched_at(values["defense"])
        return self._backbone.searched_at(values["backbone"]), defense

    def _first(self) -> Point:
        return {
            key: space.values.index(space.first) if space.values else space.first
            for key, space in self._spaces.items()
        }

    def _try_all(self, score: Callable[[Point], float]) -> None:
        places = itertools.product(*(range(len(space.values)) for space in self._spaces.values()))
        points = [dict(zip(self._spaces, place, strict=True)) for place in places]
        first = self._first()
        for point in bar(sorted(points, key=lambda point: point != first), "tuning"):
            score(point)

    def _sample(self, score: Callable[[Point], float]) -> None:
        """With the tree-structured Parzen estimator, after half of the trials at random."""
        with _quiet_optuna() as optuna:
            kinds, distributions = optuna.distributions, {}
            for key, space in self._spaces.items():
                if space.values:
                    distributions[key] = kinds.CategoricalDistribution(range(len(space.values)))
                elif isinstance(space.low, int):
                    distributions[key] = kinds.IntDistribution(space.low, space.high, log=space.log)
                else:
                    distributions[key] = kinds.FloatDistribution(
                        space.low, space.high, log=space.log
                    )
            at_random = min(10, math.ceil(self.trials / 2))
            sampler = optuna.samplers.TPESampler(seed=SEED, n_startup_trials=at_random)
            study = optuna.create_study(direction="maximize", sampler=sampler)
            study.enqueue_trial(self._first())
            for number in bar(range(self.trials), "tuning"):
                trial = study.ask(distributions)
                study.tell(trial, score(self._rounded(trial.params) if number else self._first()))

    def _rounded(self, point: Point) -> Point:
        """To three digits, so that a choice can be typed as it is printed."""
        rounded = dict(point)
        for key, space in self._spaces.items():
            if isinstance(point[key], float):
                rounded[key] = min(max(float(f"{point[key]:.3g}"), space.low), space.high)
        return rounded

    def run(self, judge: Judge, checkpoint: Checkpoint) -> list[Trial]:
        """A resumed search asks the sampler again from the start, and gives it the kept scores."""
        kept = {_name(t["point"]): t for t in (checkpoint.load() or {"trials": []})["trials"]}
        trials: list[Trial] = []

        def score(point: Point) -> float:
            if _name(point) not in kept:
                own = checkpoint.child(f"trial{len(kept)}")
                kept[_name(point)] = self._trial(point, judge, own)
                checkpoint.save({"trials": [*kept.values()]})
                own.discard()
            trials.append(kept[_name(point)])
            return UNUSABLE if trials[-1]["score"] is None else trials[-1]["score"]

        (self._try_all if self._exhaustive else self._sample)(score)
        if failed := sum(trial["score"] is None for trial in trials):
            log.warning("%d of %d trials could not train, and are left out", failed, len(trials))
        best = _best(trials)
        if best["score"] is not None:
            words = " ".join(f"{name}={value}" for name, value in best["settings"].items())
            log.info("Best of %d trials, %.3f on validation: %s", len(trials), best["score"], words)
        return trials

    def _trial(self, point: Point, judge: Judge, checkpoint: Checkpoint) -> Trial:
        methods = self.at(point)
        settings = chosen_settings((self._backbone, self._defense), methods)
        try:
            for method in methods:  # its validators may refuse this combination
                type(method)(**dict(method))
            score = judge(*methods, checkpoint)
        except (Unsupported, Diverged, ValidationError) as error:
            log.debug("The trial of %s was left out: %s", settings, error)
            score = None
        log.debug("The trial of %s scored %s", settings, score)
        return {"point": point, "settings": settings, "score": score}

    def best(self, trials: list[Trial]) -> tuple[Backbone, Defense]:
        """If no trial could train, the first: its training will then say why."""
        return self.at(_best(trials)["point"])


def _best(trials: list[Trial]) -> Trial:
    usable = [trial for trial in trials if trial["score"] is not None]
    return max(usable, key=lambda trial: trial["score"], default=trials[0])


def _name(point: Point) -> str:
    return json.dumps(point, sort_keys=True)
