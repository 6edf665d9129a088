"""Choosing the `auto` settings of a backbone and its defense, on the validation labels."""

import itertools
import logging
import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from lfr.core.errors import Diverged, InputError, Unsupported
from lfr.core.spaces import Space
from lfr.defenses.base import Defense
from lfr.defenses.sampling import Point, sample
from lfr.models import Backbone
from lfr.runtime.progress import Checkpoint, bar
from lfr.training import Fit, Task, replay
from lfr.training.counting import counted_on

log = logging.getLogger(__name__)

D = TypeVar("D", bound=Defense)
#: A `point`, its `settings` as a row names them, and its `score`: None if it could not train.
Trial = dict[str, Any]
#: Trains with these settings, and returns the score on the validation items.
Judge = Callable[[Backbone, D, Checkpoint], float]
#: The dimension that runs through the candidates of the defense's grid.
GRID = "grid"


def undecided(defense: Defense) -> list[str]:
    """The settings of its grid that are `auto`, and were given no search space instead."""
    values = defense.at_first_trial().effective()
    return [name for name in defense.grid if values.get(name) == "auto"]


def candidates(defense: D) -> list[D]:
    """The defense with each combination of values in place of its grid's `auto`.

    A setting that a search has yet to choose is at its first value.
    """
    names = undecided(defense)
    defense = defense.at_first_trial()
    choices = itertools.product(*(defense.grid[name] for name in names))
    return [
        defense.model_copy(update=dict(zip(names, values, strict=True), first_candidates=None))
        for values in itertools.islice(choices, defense.first_candidates)
    ]


def evaded_candidate(defense: D, which: str) -> D | None:
    """The one whose filter an attack's new edges must pass: "none", "middle" or "strictest"."""
    options = candidates(defense)
    return {"none": None, "middle": options[len(options) // 2], "strictest": options[-1]}[which]


def transferred(defense: Defense, fit: Fit, task: Task) -> Fit:
    """Apply a trained model to the task's graph. `Skipped` if any of it would train again."""
    frozen = replay.without_learning(allow_gradients=fit.trainings is not None)
    with frozen if type(defense).transfer is Defense.transfer else nullcontext():
        # A `transfer` that does not count the edges must not pass on the old graph's counts.
        fit = defense.transfer(replace(fit, kept_edges=None, graphs=()), task)
    return counted_on(fit, task.graphs)


def fitted(defense: Defense, task: Task) -> Fit:
    """`defense.fit`; and if the task keeps its weights, what `transfer` needs to repeat it."""
    if task.validation:
        task = task.sharing(operator=defense.propagation, keep_best_weights=True)
    fit = replay.recorded(defense.fit, task)
    if task.validation:
        other = task.for_validation()
        scores = other.validation_score(transferred(defense, fit, other).logits)
        fit = replace(fit, val_accuracy=scores)
    return counted_on(fit, task.graphs)


def merit(defense: Defense, fit: Fit) -> float:
    """What is maximised on the clean validation labels."""
    return (fit.val_accuracy[0] if fit.merit is None else fit.merit) + defense.traits.training.bonus


def chosen_settings(
    asked: tuple[Backbone, Defense], settled: tuple[Backbone, Defense]
) -> dict[str, Any]:
    """What each `auto` became. A defense's settings go by their own names."""
    backbone = {f"backbone.{name}": getattr(settled[0], name) for name in asked[0].spaces()}
    names = [*undecided(asked[1]), *asked[1].spaces()]
    return {name: getattr(settled[1], name) for name in names} | backbone


def _rank(trial: Trial) -> float:
    return -1.0 if trial["score"] is None else trial["score"]


class Tuner(Generic[D]):
    """Tries a defense's grid and all search spaces together, in at most `trials` trainings.

    The first trial has the default settings. Of trials that tie, the earliest is chosen.
    """

    def __init__(self, backbone: Backbone, defense: D, trials: float = math.inf) -> None:
        self._asked = backbone, defense
        self._candidates = candidates(defense)
        self._spaces = {
            f"{method.config_group()}.{name}": space
            for method in self._asked
            for name, space in method.spaces().items()
        }
        if len(self._candidates) > 1:
            self._spaces[GRID] = Space(values=tuple(range(len(self._candidates))), first=0)
        self._points = math.prod(len(space.values) or math.inf for space in self._spaces.values())
        #: Fewer than were asked for, if the space has no more points.
        self.trials = int(min(self._points, trials))

    def _at(self, point: Point) -> tuple[Backbone, D]:
        values: dict[str, dict[str, Any]] = {"backbone": {}, "defense": {}}
        for key, space in self._spaces.items():
            if key != GRID:
                group, _, name = key.partition(".")
                values[group][name] = space.values[point[key]] if space.values else point[key]
        defense = self._candidates[point.get(GRID, 0)].searched_at(values["defense"])
        return self._asked[0].searched_at(values["backbone"]), defense

    def _visit(self, score: Callable[[Point], float]) -> None:
        """Score every point if the trials allow it, and otherwise a sample."""
        first = {
            key: space.values.index(space.first) if space.values else space.first
            for key, space in self._spaces.items()
        }
        if self._points > self.trials:
            sample(self._spaces, first, self.trials, score)
            return
        places = itertools.product(*(range(len(space.values)) for space in self._spaces.values()))
        points = [dict(zip(self._spaces, place, strict=True)) for place in places]
        for point in bar(sorted(points, key=lambda point: point != first), "tuning"):
            score(point)

    def run(self, judge: Judge[D], checkpoint: Checkpoint) -> list[Trial]:
        """All the trials. A resumed run visits the points again, and uses the kept scores."""
        scored = (checkpoint.load() or {"trials": []})["trials"]
        trials: list[Trial] = []

        def score(point: Point) -> float:
            methods = self._at(point)
            settings = chosen_settings(self._asked, methods)
            trial = next((trial for trial in scored if trial["point"] == point), None)
            if trial is None:
                trial = {"point": point, "score": None}
                progress = checkpoint.child(f"trial{len(scored)}")
                try:
                    trial["score"] = float(judge(*methods, progress))
                except (Unsupported, Diverged, ValidationError) as error:
                    log.debug("The trial of %s was left out: %s", settings, error)
                log.debug("The trial of %s scored %s", settings, trial["score"])
                scored.append(trial)
                checkpoint.save({"trials": scored})
                progress.discard()
            trials.append(trial | {"settings": settings})
            return _rank(trial)

        self._visit(score)
        return trials

    def search(self, judge: Judge[D], checkpoint: Checkpoint) -> list[Trial]:
        """`run`, for spaces whose combinations a method may refuse. It logs its choice."""

        def judge_if_valid(backbone: Backbone, defense: D, progress: Checkpoint) -> float:
            for method in (backbone, defense):
                type(method)(**dict(method))
            return judge(backbone, defense, progress)

        trials = self.run(judge_if_valid, checkpoint)
        if failed := sum(trial["score"] is None for trial in trials):
            log.warning("%d of %d trials could not train, and are left out", failed, len(trials))
        best = max(trials, key=_rank)
        if best["score"] is not None:
            words = " ".join(f"{name}={value}" for name, value in best["settings"].items())
            log.info("Best of %d trials, %.3f on validation: %s", len(trials), best["score"], words)
        return trials

    def best(self, trials: list[Trial]) -> tuple[Backbone, D]:
        """The best trial's settings. If none could train, the first's, whose training says why."""
        return self._at(max(trials, key=_rank)["point"])


def tune(defense: D, task: Task) -> tuple[D, Fit]:
    """The best candidate of a grid on a task of one graph, and its training."""
    if searched := [*task.backbone.spaces(), *defense.spaces()]:
        raise InputError(f"{searched[0]}=auto needs a search. Give it a value, or use api.defend.")
    options = candidates(defense)
    if len(options) == 1:
        return options[0], fitted(options[0], task)
    best: tuple[D, Fit] | None = None  # kept, so that the winner need not train again

    def judge(_: Backbone, candidate: D, checkpoint: Checkpoint) -> float:
        nonlocal best
        fit = fitted(candidate, task.sharing(checkpoint=checkpoint))
        if best is None or merit(candidate, fit) > merit(*best):
            best = candidate, fit
        return merit(candidate, fit)

    tuner = Tuner(task.backbone, defense)
    trials = tuner.run(judge, task.checkpoint.child("tuning"))
    _, winner = tuner.best(trials)
    fit = best[1] if best and best[0] == winner else fitted(winner, task)
    if unusable := sum(trial["score"] is None for trial in trials):
        note = f"{unusable} of {len(trials)} candidates were left out: this model cannot use them"
        fit = replace(fit, notes=(*fit.notes, note))
    return winner, fit
