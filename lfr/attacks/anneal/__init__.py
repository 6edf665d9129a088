"""Simulated annealing on the flips, which needs only calls of the model."""

from lfr.attacks.anneal.search import Anneal

__all__ = ["Anneal"]
