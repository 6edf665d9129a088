"""Attacks that choose features: those of existing nodes, or those of nodes that they add."""
