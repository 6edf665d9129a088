"""What an attacker can know of a model before it is trained."""

from collections.abc import Callable
from dataclasses import dataclass

from lfr.core.graph import PairTest
from lfr.core.settings import Settings
from lfr.threats.certificate import Certificate


@dataclass(frozen=True, kw_only=True)
class Profile:
    """What a victim says of itself. The defaults are those of a plain, undefended network."""

    defense: Settings | None = None  # as it was asked for, perhaps with settings at `auto`
    certificate: Certificate | None = None
    memory: float = 0.0  # roughly the bytes that its training takes
    #: From an attack's `evade` to the test of the new edges that the defense would let through.
    edge_filter: Callable[[str], PairTest | None] = lambda which: None

    # What moves its predictions.
    reads_edges: bool = True
    rewires_by_features: bool = False  # so `near` may differ once the features have changed

    # Where a gradient or a score may mislead.
    reweighs: bool = False  # its gradient differs under `holding_reweighting`
    randomised: bool = False  # each prediction is a vote on many random graphs
    may_memorise: bool = False  # its training rewards knowing the scored nodes' clean graph
    unrolled_candidates: int = 1  # the settings that `refit` chooses among and `unrolled` follows
