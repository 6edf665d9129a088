"""A linear classifier on the features alone, which learns from a teacher."""

import numpy as np
import scipy.sparse as sp
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

from lfr.core.graph import row_indices
from lfr.models.base import Backbone, Network
from lfr.models.layers import Drop, Features, Initializer
from lfr.models.propagation import Propagation
from lfr.numerics.sparse import density
from lfr.runtime.randomness import generator
from lfr.threats.features import Columns

#: The weight of ½‖W‖² beside the sum of the losses.
PENALTY = 0.6
ITERATIONS = 30
MOST_EXAMPLES = 100_000
#: Features with fewer non-zeros than this are counts of words, and the others measurements.
WORDS_BELOW = 0.5
SHORTEST = 1e-2
#: On words, naive Bayes is mixed in: it also counts those that the logistic fit found needless.
LOGISTIC, BAYES = 0.75, 0.5
#: Each class's counts start from so many words of the whole corpus.
PSEUDO_WORDS = 100


def _naive_bayes(t: sp.csr_array, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The logarithms of each class's distribution of words [F, C], and of its share [C]."""
    counts = t.T @ targets
    overall = counts.sum(1, keepdims=True) / max(counts.sum(), 1e-9)
    shares = (counts + PSEUDO_WORDS * overall + 0.01) / (counts.sum(0) + PSEUDO_WORDS)
    return np.log(shares), np.log(targets.mean(0) + 1e-9)


class StudentNetwork(Network):
    """log softmax(tW + b). For words t is TF-IDF of length 1, and otherwise x standardised."""

    scale: Tensor  # [F]
    weight: Tensor  # [F, C]
    bias: Tensor  # [C]
    words: Tensor  # [] bool

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(features))
        self.register_buffer("words", torch.tensor(True))
        self.weight = torch.nn.Parameter(torch.zeros(features, classes))
        self.bias = torch.nn.Parameter(torch.zeros(classes))

    def stem(self, x: Features, propagate: Propagation) -> Tensor:
        h = x @ (self.scale[:, None] * self.weight)[None]
        return h / x.lengths(self.scale).clamp(min=SHORTEST) if self.words else h

    def head(self, h: Tensor, propagate: Propagation, drop: Drop) -> Tensor:
        return (h + self.bias).log_softmax(2)

    def _inputs(self, x: sp.csr_array) -> sp.csr_array:
        t = x.astype(np.float64)
        t.data *= self.scale.cpu().numpy()[t.indices]
        if self.words:
            t.data /= np.sqrt(t.power(2).sum(axis=1)).clip(min=SHORTEST)[row_indices(t)]
        return t

    def exactly(self, x: sp.csr_array) -> np.ndarray:
        """[n, C], in float64. No row depends on the others, not even in its rounding."""
        weight, bias = (part.detach().cpu().double().numpy() for part in (self.weight, self.bias))
        return log_softmax(self._inputs(x) @ weight + bias, 1)

    @torch.no_grad()
    def learn(self, x: sp.csr_array, targets: np.ndarray, weights: np.ndarray) -> None:
        """From each node's class probabilities [N, C], and its weight [N] in the loss."""
        size, width = x.shape
        self.words.fill_(density(x) < WORDS_BELOW and x.data.min(initial=0) >= 0)
        if self.words:
            scale = np.log((1 + size) / (1 + np.bincount(x.indices, minlength=width))) + 1
        else:
            spread = Columns.of(x).spread
            scale = np.divide(width**-0.5, spread, out=np.zeros(width), where=spread > 0)
        self.scale.copy_(torch.as_tensor(scale))
        some = np.sort(generator(0, "student").permutation(size)[:MOST_EXAMPLES])
        t, targets = self._inputs(x[some]), targets[some] * weights[some, None]
        centre = t.mean(axis=0) * (not self.words)

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weight, bias = np.vsplit(flat.reshape(width + 1, -1), [width])
            z = log_softmax(t @ weight + bias - centre @ weight, 1)
            error = np.exp(z) * targets.sum(1, keepdims=True) - targets
            of_weight = t.T @ error - np.outer(centre, error.sum(0)) + PENALTY * weight
            value = PENALTY / 2 * (weight**2).sum() - (targets * z).sum()
            return value, np.vstack([of_weight, error.sum(0)]).ravel()

        start, options = np.zeros((width + 1) * targets.shape[1]), {"maxiter": ITERATIONS}
        found = minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
        weight, (bias,) = np.vsplit(found.reshape(width + 1, -1), [width])
        if self.words:
            counted, prior = _naive_bayes(t, targets)
            weight = LOGISTIC * weight + BAYES * counted
            bias = LOGISTIC * bias + BAYES * prior / 2
        self.weight.copy_(torch.as_tensor(weight))
        self.bias.copy_(torch.as_tensor(bias - centre @ weight))


class Student(Backbone):
    """What a saved model rebuilds in place of its teacher."""

    @property
    def hops(self) -> int:
        return 0

    def build(self, features: int, classes: int, init: Initializer) -> Network:
        return StudentNetwork(features, classes)
