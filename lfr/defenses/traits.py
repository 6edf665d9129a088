"""What the pipeline may assume of a defense. The defaults assume nothing."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Inputs:
    """What a defense reads. It decides where the defense applies, and which attacks can move it."""

    needs_features: bool = False
    ignores_features: bool = False  # its operator depends on the edges alone
    reads_edges: bool | None = None  # None: if its backbone does
    needs_new_nodes: bool = False  # it has a meaning only under problem=inductive
    hears_new_nodes: bool = True  # false if a node heeds only neighbours from the training graph


@dataclass(frozen=True)
class Training:
    """How a defense is trained and tuned, where that differs from a plain backbone."""

    stackable: bool = False  # it takes a task with several graphs, and trains them side by side
    switches: tuple[str, ...] = ()  # those of `Protocol` that only this defense reads
    replaces: tuple[str, ...] = ()  # the backbone's settings for which it has its own
    bonus: float = 0.0  # the validation score that these settings may lose and still be chosen


@dataclass(frozen=True)
class UnderAttack:
    """Where a gradient or a score may mislead. The suite chooses its attacks and warnings by it."""

    memorises: bool = False  # its training rewards knowing the clean graph by heart
    randomised: bool = False  # it votes on random graphs, and its relaxation is one of them
    reweighs: bool = False  # it marks weights with `reweighting`
    grid_in_relaxation: bool = True  # false if no setting of `grid` changes its operator


@dataclass(frozen=True)
class Limits:
    """What a defense cannot do, as the words of a skipped cell. Empty means no such limit."""

    no_transfer: str = ""  # why a trained model cannot predict on another graph
    needs_all_nodes: str = ""  # why it can predict with other edges, but not for new nodes
    cheaper: str = ""  # what to use where its `memory` is not to be had


@dataclass(frozen=True)
class Traits:
    inputs: Inputs = Inputs()
    training: Training = Training()
    under_attack: UnderAttack = UnderAttack()
    limits: Limits = Limits()
