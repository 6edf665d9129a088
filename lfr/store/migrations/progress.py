"""The progress of unfinished work, as formats 1 and 2 kept it."""

from typing import Any


def converted(state: dict[str, Any]) -> dict[str, Any]:
    """Today's form of a checkpoint. Each kind is known by its entries."""
    if "scores" in state:  # a grid; −1 was unusable
        trials = [
            {"point": {"grid": place}, "score": None if score == -1 else score}
            for place, score in enumerate(state["scores"])
        ]
        return state | {"trials": trials}
    if "outcomes" in state:  # format 1 trained the targets in their order
        return {"places": [*range(len(state["outcomes"]))]} | state
    if "trainer" in state:  # Pro-GNN's, whose best score is now computed from its logits
        _, logits, weights = state["trainer"]["best"]
        return state | {
            "trainer": state["trainer"] | {"best_logits": logits, "best_weights": weights}
        }
    return state
