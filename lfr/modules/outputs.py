"""From what a model returns to logits."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from lfr.core.errors import InputError

Output = Literal["logits", "log_probs", "probs"]
#: Where the scores are in a tuple or a dict. None if they are returned alone.
Place = int | str | None
#: Half precision leaves a sum of probabilities so far from 1.
ROUNDING = 0.02
_ADVICE = "Give forward=lambda model, data: ..., and return only the scores."


def _as_matrix(scores: Tensor) -> Tensor:
    """[n, ·] from [n], and from the [1, n, ·] of PyG's dense layers."""
    if scores.ndim == 1:
        return scores[:, None]
    return scores[0] if scores.ndim == 3 and len(scores) == 1 else scores


def scores_at(outputs: Any, place: Place) -> Tensor:
    return _as_matrix(outputs if place is None else outputs[place])


def place_of_scores(outputs: Any, rows: int, widths: Collection[int], key: str | None) -> Place:
    """The part that has so many rows, and if there are several, one of these widths.

    In a dict that has `key`, it is that part.
    """
    parts: dict[Place, Any] = {None: outputs}
    if isinstance(outputs, Mapping):
        parts = {key: outputs[key]} if key in outputs else dict(outputs)
    elif isinstance(outputs, tuple | list):
        parts = dict(enumerate(outputs))
    tensors = {place: part for place, part in parts.items() if isinstance(part, Tensor)}
    floats = {place: _as_matrix(t) for place, t in tensors.items() if t.is_floating_point()}
    matrices = {place: t for place, t in floats.items() if t.ndim == 2 and len(t) == rows}
    fitting = {place: t for place, t in matrices.items() if max(2, t.shape[1]) in widths}
    fitting = fitting or matrices
    shapes = ", ".join(str(list(t.shape)) for t in tensors.values()) or type(outputs).__name__
    if not fitting:
        raise InputError(
            f"The model returns {shapes}, but the scores are floats of the shape "
            f"[{rows}, classes], or [{rows}] for two classes or for links. {_ADVICE}"
        )
    first, *others = (t.argmax(1) if t.shape[1] > 1 else t[:, 0] for t in fitting.values())
    if not all(torch.equal(first, other) for other in others):
        raise InputError(
            f"The model returns {shapes}, and more than one could be the logits. {_ADVICE}"
        )
    return next(iter(fitting))


def _are_fractions(scores: Tensor) -> bool:
    return bool(((scores >= -ROUNDING / 100) & (scores <= 1 + ROUNDING / 100)).all())


def default_output(scores: Tensor, on_extremes: Iterable[Tensor]) -> Output:
    """Logits, which also covers log-probabilities, unless the scores are plainly probabilities.

    A single logit may happen to lie between 0 and 1, but does not stay there on extreme inputs.
    """
    if not _are_fractions(scores):
        return "logits"
    if scores.shape[1] > 1:
        return "probs" if ((scores.float().sum(1) - 1).abs() < ROUNDING).all() else "logits"
    return "probs" if all(_are_fractions(s.nan_to_num(0)) for s in on_extremes) else "logits"


def check_output(scores: Tensor, output: Output) -> None:
    if not _are_fractions(scores.exp() if output == "log_probs" else scores) and output != "logits":
        raise InputError(
            f"output='{output}', but the model returns values from {scores.min():.3g} to "
            f"{scores.max():.3g}. If they are logits, give output='logits'."
        )
    # The logarithm of a probability of 0 is no fault.
    if not (scores.exp() if output == "log_probs" else scores).isfinite().all():
        raise InputError("The model's outputs are NaN or infinite. Check its weights and data.")


@dataclass(frozen=True)
class Readout:
    place: Place
    output: Output

    def __call__(self, outputs: Any) -> Tensor:
        """Logits [n, C], in float32. A single score is that of the second of two classes."""
        scores = scores_at(outputs, self.place)
        smallest = torch.finfo(scores.dtype).tiny
        if scores.shape[1] == 1:
            other = {"logits": 0 * scores, "probs": 1 - scores}.get(self.output)
            other = (-scores.expm1()).clamp(min=smallest).log() if other is None else other
            scores = torch.cat([other, scores], 1)
        if self.output == "probs":
            scores = scores.clamp(min=smallest).log()
        if self.output == "log_probs":
            scores = scores.nan_to_num(torch.nan, neginf=-1e4)
        return scores.float()
