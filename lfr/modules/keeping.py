"""Someone else's model on many graphs with the same features, without repeating X W.

That product is most of a call's time, and no edge changes it.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from lfr.modules.messages import copies_rows, layers_of
from lfr.numerics.sparse import SparseMatrix

_PRODUCTS = {linear, torch.matmul, torch.mm, Tensor.matmul, Tensor.__matmul__, Tensor.mm}


def _memory(tensor: Tensor) -> int | None:
    """What its views have in common."""
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else None


def _is_among(tensor: Tensor, arguments: Iterable[Any]) -> bool:
    return any(
        _is_among(tensor, value) if isinstance(value, list | tuple) else value is tensor
        for value in arguments
    )


class KeptProducts(TorchFunctionMode):
    """While it is entered, a product of `features` and the model's weights is computed only once.

    It holds those tensors, so no other can come to have their memory.
    """

    def __init__(self, model: nn.Module, features: Iterable[Tensor]) -> None:
        super().__init__()
        self._model = model
        weights = (weight for weight in model.parameters() if not nn.parameter.is_lazy(weight))
        self._constants = {_memory(tensor): tensor for tensor in (*features, *weights)}
        self._constants.pop(None, None)
        self._products: dict[tuple[Any, ...], tuple[list[int], Tensor]] = {}
        #: A layer's aggregation A X that is still to be computed: its empty result, A and X.
        self._owed: tuple[Tensor, SparseMatrix, Tensor] | None = None

    def _is_constant(self, value: Any) -> bool:
        return isinstance(value, Tensor) and _memory(value) in self._constants

    def _product(self, function: Any, *factors: Tensor) -> Tensor:
        key = (
            function,
            *((factor.data_ptr(), factor.shape, factor.stride()) for factor in factors),
        )
        versions = [factor._version for factor in factors]  # they rise with each change in place
        if key not in self._products or self._products[key][0] != versions:
            self._products[key] = versions, function(*factors)
        return self._products[key][1]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._owed and _is_among(self._owed[0], [*args, *(kwargs or {}).values()]):
            result, matrix, x = self._owed
            if func is linear and not kwargs and self._is_constant(args[1]):  # (A X) W = A (X W)
                product = matrix @ self._product(linear, x, args[1])
                return product if len(args) < 3 or args[2] is None else product + args[2]
            self._owed = None
            result.copy_(matrix @ x)
        if func in _PRODUCTS and not kwargs:
            factors = [factor for factor in args if factor is not None]
            if all(map(self._is_constant, factors)):
                return self._product(func, *factors).clone()  # the model may change it in place
        return func(*args, **(kwargs or {}))

    @contextmanager
    def also_after_aggregation(self) -> Iterator[None]:
        """Enter it, also for layers that sum or average X before they multiply, as SAGEConv."""
        fresh: list[Tensor] = []

        def before(layer: Any, inputs: tuple[Any, Any, dict[str, Any]]) -> Any:
            edges, size, named = inputs
            x: Any = named.get("x")
            if isinstance(x, tuple) and x[0] is x[1]:
                x = x[0]
            is_a_list = isinstance(edges, Tensor) and edges.layout == torch.strided
            if not (is_a_list and self._is_constant(x) and x.ndim == 2) or self._owed:
                return None
            pairs = edges.flip(0) if layer.flow == "source_to_target" else edges
            weights = x.new_ones(pairs.shape[1])
            if layer.aggr == "mean":
                weights /= pairs[0].bincount()[pairs[0]]
            fresh.append(torch.empty_like(x))
            self._owed = fresh[0], SparseMatrix.of_edges(pairs, weights, len(x)), x
            # The layer gets nothing to aggregate, and `after` replaces its result.
            return edges[:, :0], size, named | {"x": (x[:, :0], x[:, :0])}

        def after(layer: Any, inputs: Any, result: Tensor) -> Tensor:
            return fresh.pop() if fresh else result

        with ExitStack() as stack:
            for layer in filter(copies_rows, layers_of(self._model)):
                stack.enter_context(layer.register_propagate_forward_pre_hook(before))
                stack.enter_context(layer.register_aggregate_forward_hook(after))
            stack.callback(setattr, self, "_owed", None)
            stack.enter_context(self)
            yield
