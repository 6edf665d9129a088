"""Attacks, defenses and experiments for low-frequency robust graph convolutional networks."""

__version__ = "0.2.0"
