"""Sparse and dense products, eigendecompositions, and Adam."""
