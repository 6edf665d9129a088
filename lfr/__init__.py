"""Attacks, defenses and experiments for low-frequency robust graph convolutional networks."""

import sys

from lfr.aliases import Aliases

__version__ = "0.1.0"

sys.meta_path.append(Aliases())
