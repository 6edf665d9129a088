"""Poison for the SVD defense, at all the ranks among which it may choose.

A node collapses when its degree in A_k + I is close to 0. A retrained network learns around one
such node, but not around several. Nodes with the same neighbours have the same degree. So each rank
gets a star whose leaves are such twins, and the flips steer one degree for each rank.
"""

from typing import NamedTuple

import numpy as np

from lfr.attacks.base import AttackContext
from lfr.attacks.gradient import WhiteBoxAttack
from lfr.attacks.twins import Star, twin_star
from lfr.core.errors import Skipped
from lfr.core.graph import Flips
from lfr.core.settings import Count
from lfr.core.work import Size, VictimWork, Work
from lfr.runtime.progress import bar
from lfr.runtime.randomness import generator
from lfr.runtime.resources import CPU, require_memory
from lfr.spectrum.dominant import truncation_work
from lfr.spectrum.resolvent import Truncations, truncations_memory

#: The degree to aim for. At 1e-6 the defense cuts a node off.
AIM = 1.5e-5
#: How near a degree comes while its star grows; and before the next star, which moves it again.
GROWN, COARSE = 0.3, 0.03
#: Then all come nearer together. A rank that lags far behind could not move without the others.
FINER = 5e-3, 7e-4, 1e-4, 1e-5
#: A flip for a low rank moves the higher ones more than the reverse. So each rank weighs this
#: share of the one before, and they settle in order.
PRIORITY = 0.6
#: A round draws this many pairs, three times, and recombines the ends of so many of the best.
PAIRS, PARENTS = 4000, 50
PER_ROUND = 4  # the most flips of one round, whose effects are taken to add up


def _loss(misses: np.ndarray, tolerance: float) -> np.ndarray:
    """Over the last axis. A logarithm, so that a rank out of reach does not outweigh the others."""
    excess = (2 * np.abs(misses) / tolerance - 1).clip(min=0)  # no flip is spent on polish
    return np.log1p(excess**2) @ PRIORITY ** np.arange(misses.shape[-1])


class _Options(NamedTuple):
    pairs: np.ndarray  # [P, 2]
    effects: np.ndarray  # [P, stars]: on each star's degree


class _Search:
    """The graph so far, with a star for each of the first ranks."""

    def __init__(self, context: AttackContext, budget: int, ranks: list[int]) -> None:
        self._context, self._budget, self._ranks = context, budget, ranks
        saved = context.checkpoint.load() or {"stars": [], "flips": []}
        self.stars = [Star(*star) for star in saved["stars"]]
        highest = ranks[max(0, len(self.stars) - 1)]
        self._state = Truncations(context.graph.flip(Flips.of(saved["flips"])), highest)

    @property
    def flips(self) -> Flips:
        return Flips.between(self._context.graph.adjacency, self._state.graph.adjacency)

    def save(self) -> None:
        stars = [[*star] for star in self.stars]
        self._context.checkpoint.save({"stars": stars, "flips": self.flips.pairs.tolist()})

    def _left(self) -> int:
        return self._budget - len(self.flips)

    def _room(self) -> np.ndarray:
        """[N]. One more flip at a twin would part it from the others."""
        room = self._context.room(self.flips.pairs)
        room[[twin for star in self.stars for twin in star.twins]] = 0
        return room

    def _after(self, pairs: np.ndarray) -> Truncations:
        return Truncations(self._state.graph.flip(Flips(pairs)), self.stars[-1].rank)

    def _misses(self, state: Truncations) -> np.ndarray:
        return np.array([state.degrees(star.rank)[star.twins[0]] - AIM for star in self.stars])

    def _options(self, pairs: np.ndarray) -> _Options:
        """Those of `pairs` that may be flipped, and whose effects can be foreseen."""
        pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)
        allowed = self._context.may_flip(pairs)
        pairs = pairs[allowed & (self._room()[pairs] > 0).all(1)]
        effects = np.column_stack(
            [self._state.effects(star.rank, star.twins[0], pairs) for star in self.stars]
        )
        known = np.isfinite(effects).all(1)
        return _Options(pairs[known], effects[known])

    def add_star(self, size: int) -> bool:
        """For the next rank, unless the budgets leave no way to make one."""
        rank, graph = self._ranks[len(self.stars)], self._state.graph
        taken = [star.hub for star in self.stars]
        before = Truncations(graph, rank)
        found = twin_star(self._context, before, rank, size, self._room(), self._left(), taken)
        if found:
            self.stars.append(found[0])
            self._state = self._after(found[1])
        return bool(found)

    def grow(self) -> None:
        """Give the last hub more leaves: those that lower its twins' degree the most.

        With n leaves a star has the eigenvalues ±√n. As they near the threshold, it mixes with the
        kept eigenvectors ever more strongly, and the leaves decide with which sign.
        """
        rank, hub, _ = self.stars[-1]
        nodes, share = np.arange(self._state.graph.num_nodes), 1 / 8
        while (misses := self._misses(self._state))[-1] > GROWN:
            graph = self._state.graph
            missing = self._state.threshold(rank) ** 2 - graph.degrees[hub]
            count = min(int(np.ceil(share * missing)), self._left(), self._room()[hub])
            others = np.setdiff1d(nodes, graph.neighbours(hub))
            pairs, effects = self._options(np.column_stack([others, np.full_like(others, hub)]))
            if count < 1 or not len(pairs):
                return
            trial = self._after(pairs[np.argsort(_loss(misses + effects, COARSE))[:count]])
            if (np.abs(self._misses(trial)) < np.abs(misses) + GROWN).all():
                self._state = trial
            elif count == 1:  # an eigenvalue has crossed the threshold
                return
            else:
                share /= 2

    def _drawn(self, rng: np.random.Generator, tolerance: float) -> _Options:
        """Any pairs and edges; then pairs of the hubs, and of the best and mildest ones' ends."""
        graph, free = self._state.graph, np.flatnonzero(self._room() > 0)
        edges = rng.permutation(graph.edges)[: PAIRS // 4]
        first = self._options(np.concatenate([rng.choice(free, (PAIRS, 2)), edges]))
        best = np.argsort(_loss(self._misses(self._state) + first.effects, tolerance))[:PARENTS]
        mildest = np.argsort(np.abs(first.effects).max(1))[: 2 * PARENTS]
        hubs = np.repeat([star.hub for star in self.stars], 3)
        parents = np.concatenate([first.pairs[best].ravel(), first.pairs[mildest].ravel(), hubs])
        with_anyone = np.column_stack([rng.choice(parents, PAIRS), rng.choice(free, PAIRS)])
        second = self._options(np.concatenate([rng.choice(parents, (PAIRS, 2)), with_anyone]))
        return _Options(*map(np.concatenate, zip(first, second, strict=True)))

    def steer(self, tolerance: float, rounds: int) -> None:
        """Bring all degrees within `tolerance` of the aim. A round that does not help is undone."""
        rng, most = generator(self._context.seed, "collapse all", len(self.flips)), PER_ROUND
        for _ in range(rounds):
            misses = self._misses(self._state)
            if np.abs(misses).max() < tolerance or not self._left() or self._room().max() < 1:
                return
            pairs = _matching(
                self._drawn(rng, tolerance), misses, tolerance, min(most, self._left())
            )
            trial = self._after(pairs) if len(pairs) else self._state
            if _loss(self._misses(trial), tolerance) < _loss(misses, tolerance):
                self._state, most = trial, min(2 * most, PER_ROUND)
            else:
                most = 1


def _matching(options: _Options, misses: np.ndarray, tolerance: float, most: int) -> np.ndarray:
    """Greedily, up to `most` pairs with no common end, whose effects cancel the `misses`."""
    (pairs, effects), chosen = options, list[np.ndarray]()
    while len(chosen) < most and len(pairs):
        losses = _loss(misses + effects, tolerance)
        best = losses.argmin()
        if losses[best] > _loss(misses, tolerance) - 1e-3:
            break
        chosen.append(pairs[best])
        misses, apart = misses + effects[best], ~np.isin(pairs, pairs[best]).any(1)
        pairs, effects = pairs[apart], effects[apart]
    return np.array(chosen)


class CollapseAll(WhiteBoxAttack):
    """It knows the defense's ranks and the training nodes. It reads no label and asks no model."""

    twins: Count = 8  # the nodes that collapse at each rank
    rounds: Count = 20  # the most truncations for each star, and for each finer tolerance

    needs_gradient = False

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        ranks = [getattr(defense, "rank", 0) for defense in victim.candidates]
        each = [truncation_work(size.nodes, rank + 30) for rank in ranks]
        return (6 + min(self.rounds, 8)) * sum(each) + min(4 * self.rounds, 12) * each[-1]

    def perturb(self, context: AttackContext) -> Flips:
        graph, defenses = context.graph, context.victim.defenses()
        given = {getattr(defense, "rank", None) for defense in defenses}
        if not (ranks := sorted(rank for rank in given if isinstance(rank, int))):
            raise Skipped("this attack is aimed at defense=svd")
        # At the full rank A_k is A, whose degrees cannot collapse.
        if not (ranks := [rank for rank in ranks if rank < graph.num_nodes]):
            return Flips.of()
        needed = 3 * truncations_memory(graph.num_nodes, ranks[-1])
        require_memory(needed, CPU, f"CollapseAll on {graph.num_nodes} nodes")
        search = _Search(context, self.budget(graph), ranks)
        done = len(search.stars)
        for _ in bar(ranks[done:], "collapse", done=done, total=len(ranks)):
            if not search.add_star(self.twins):
                break
            search.grow()
            search.steer(COARSE, self.rounds)
            if context.checkpoint.due():
                search.save()
        if search.stars:
            for tolerance in bar(FINER, "steering"):
                search.steer(tolerance, self.rounds)
        return search.flips
