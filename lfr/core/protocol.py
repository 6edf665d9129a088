"""How victims are trained and scored. The defaults are the paper's protocol."""

from typing import Literal

from lfr.core.settings import Settings

Weights = Literal["normalized", "raw"]


class Protocol(Settings):
    """Each point where the authors' script differs from their paper is one switch."""

    #: What the undefended backbone propagates with: Â, or A as it is.
    adjacency: Weights = "normalized"
    #: The same for the main channel under LFR.
    lfr_adjacency: Weights = "normalized"
    #: Start from the clean-graph model and its optimiser, and carry on from target to target.
    warm_start: bool = False
    scored: Literal["best", "last"] = "best"
    decayed: Literal["all", "first_layer"] = "all"
    #: `fan_out` draws the layers under LFR from ±1/√fan_out.
    lfr_init: Literal["backbone", "fan_out"] = "backbone"
    #: `homophilous` drops nodes with half or more of their neighbours in another class.
    target_pool: Literal["correct", "homophilous"] = "correct"
