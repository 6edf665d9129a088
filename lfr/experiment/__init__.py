"""Cells: their configuration, how each is run, and where results are kept."""
