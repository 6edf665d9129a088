"""Choosing among the candidates of a defense's grid, on the validation labels."""

import itertools
from contextlib import nullcontext
from dataclasses import replace
from typing import TypeVar

from lfr.core.errors import InputError, Unsupported
from lfr.defenses.base import Defense
from lfr.runtime.progress import bar
from lfr.training import Fit, Task, replay
from lfr.training.counting import counted_on

D = TypeVar("D", bound=Defense)
#: The score of a candidate that the backbone cannot use.
UNUSABLE = -1.0


def undecided(defense: Defense) -> list[str]:
    """The settings of its grid that are `auto`, and were given no search space instead."""
    values = defense.at_first_trial().effective()
    return [name for name in defense.grid if values.get(name) == "auto"]


def candidates(defense: D) -> list[D]:
    """The defense with each combination of values in place of its grid's `auto`.

    A setting that a search has yet to choose is at its first value.
    """
    names, defense = undecided(defense), defense.at_first_trial()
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
    fit = replay.recorded(defense.fit, task) if task.keep_best_weights else defense.fit(task)
    if task.validation:
        other = task.for_validation()
        scores = other.validation_score(transferred(defense, fit, other).logits)
        fit = replace(fit, val_accuracy=scores)
    return counted_on(fit, task.graphs)


def merit(defense: Defense, fit: Fit) -> float:
    """What is maximised on the clean validation labels."""
    return (fit.val_accuracy[0] if fit.merit is None else fit.merit) + defense.traits.bonus


def tune(defense: D, task: Task) -> tuple[D, Fit]:
    """The best candidate on a task of one graph, and its training."""
    if searched := [*task.backbone.spaces(), *defense.spaces()]:
        raise InputError(f"{searched[0]}=auto needs a search. Give it a value, or use api.defend.")
    options = candidates(defense)
    if len(options) == 1:
        return options[0], fitted(options[0], task)
    checkpoint = task.checkpoint.child("tuning")
    scores: list[float] = (checkpoint.load() or {"scores": []})["scores"]
    best = None
    for candidate in bar(options[len(scores) :], "tuning"):
        try:
            fit = fitted(candidate, task)
            score = merit(candidate, fit)
        except Unsupported:
            score = UNUSABLE
        if score > max(scores, default=UNUSABLE):
            best = fit
        scores.append(score)
        if checkpoint.due():
            checkpoint.save({"scores": scores})
    winner = options[scores.index(max(scores))]
    best = best or fitted(winner, task)
    if unusable := scores.count(UNUSABLE):
        note = f"{unusable} of {len(scores)} candidates were left out: this model cannot use them"
        best = replace(best, notes=(*best.notes, note))
    return winner, best
