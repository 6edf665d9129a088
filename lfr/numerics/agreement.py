"""Whether two ways to compute a model's logits give the same."""

from torch import Tensor

#: A node's logits agree if they differ by less than this share of the largest logit.
TOLERANCE = 2e-3
#: A score that lies on a threshold may round either way, so this share of nodes may differ.
STRAY_SHARE = 0.01


def agree(relaxed: Tensor, real: Tensor) -> bool:
    real = real.detach().cpu()
    close = (relaxed.detach().cpu() - real).abs().amax(1) <= TOLERANCE * real.abs().max()
    return bool(close.double().mean() >= 1 - STRAY_SHARE)
