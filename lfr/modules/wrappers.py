"""A plain copy of a model as it is deployed."""

import copy
import itertools
import re

import torch
from torch import Tensor, nn

from lfr.runtime.randomness import seeded_torch


def _unwrapped(model: nn.Module) -> nn.Module:
    """`DataParallel` would cut a graph into batches, and `torch.compile` would bypass hooks."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    compiled = dict(model.named_children()).get("_orig_mod")
    return model if compiled is None else _unwrapped(compiled)


def plain_copy(model: nn.Module) -> nn.Module:
    """A deep copy without those wrappers, at any depth."""
    model = _unwrapped(model)
    # Tensors that a pass left on a layer are detached, or torch would refuse to copy them.
    left = (value for module in model.modules() for value in vars(module).values())
    tensors = (t for value in left for t in (value if isinstance(value, tuple | list) else [value]))
    memo = {id(t): t.detach().clone() for t in tensors if isinstance(t, Tensor) and not t.is_leaf}
    trained = [parameter.requires_grad for parameter in model.parameters()]
    # With a gradient, TorchScript's copied parameters are no leaves. PyG 2.6 draws while it copies.
    with torch.no_grad(), seeded_torch(0, "copy", device_of(model)):
        model = copy.deepcopy(model, memo)
    for parameter, flag in zip(model.parameters(), trained, strict=True):
        if not nn.parameter.is_lazy(parameter):
            parameter.requires_grad_(flag)
    for module in [*model.modules()]:
        if hasattr(vars(module).get("forward"), "_torchdynamo_orig_callable"):
            del module.forward  # a compiled method still runs on the original
        for name, child in [*module.named_children()]:
            inner = _unwrapped(child)
            if inner is not child:
                setattr(module, name, inner)
    return model


def without_wrappers(name: str) -> str:
    """The name of a weight in a plain copy."""
    return re.sub(r"(?<=\.)(module|_orig_mod)\.", "", name)


def copy_weights(source: nn.Module, target: nn.Module) -> None:
    """From a plain copy. Wrappers change the names of the weights, but not their order."""
    target.load_state_dict(
        dict(zip(target.state_dict(), source.state_dict().values(), strict=True))
    )


def device_of(model: nn.Module) -> torch.device:
    tensors = itertools.chain(model.parameters(), model.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))
