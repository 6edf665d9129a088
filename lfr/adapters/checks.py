"""Before any figure is taken: does the model see the graph that it is given, and all of it?"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from lfr.adapters.convention import edge_values
from lfr.adapters.derived import needs_prepare, perhaps_derived, surely_derived
from lfr.adapters.messages import uncached
from lfr.adapters.model import ModelAdapter, differ
from lfr.core.errors import InputError, first_line
from lfr.runtime.randomness import seeded_torch


def _changes_logits(adapter: ModelAdapter, given: Any) -> bool:
    try:
        with adapter.trial():
            logits = adapter.run(given)
    except Exception:  # the model cannot do without what was taken away
        return True
    return differ(logits, adapter.tried(adapter.sample))


def reads(adapter: ModelAdapter, name: str) -> bool:
    """Whether the logits depend on this attribute of the `Data` that the model is given."""
    given = adapter.inputs(adapter.sample)
    if name not in given:
        return False
    del given[name]
    return _changes_logits(adapter, given)


def check_steady(adapter: ModelAdapter) -> None:
    sample = adapter.sample
    with torch.no_grad(), seeded_torch(1, "second call", sample.edge_index.device):
        again = adapter(sample)
    if not torch.allclose(adapter.tried(sample), again, rtol=1e-3, atol=1e-4):
        raise InputError(
            "In eval mode the model gives other outputs on each call, so it has no one accuracy. "
            "Pass training=self.training to its F.dropout calls, and give `prepare` a fixed seed."
        )


def check_arguments(adapter: ModelAdapter) -> None:
    """An optional parameter may be meant for an attribute that goes by another name."""
    given, convention = adapter.inputs(adapter.sample), adapter.convention
    for parameter in convention.open_parameters(given):
        for name in (name for name in edge_values(given) if not reads(adapter, name)):
            logits = clean = adapter.tried(adapter.sample)
            with suppress(Exception), adapter.trial():  # it does not fit there
                logits = adapter.run(given, convention.giving(name, parameter))
            if differ(logits, clean):
                raise InputError(
                    f"data.{name} could be the model's `{parameter.name}`, and would change its "
                    f"outputs. If you pass it so, set data.{parameter.name} = data.{name}. If you "
                    f"do not, delete data.{name}."
                )


def _held_tensors(model: nn.Module) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Those that are no parameters: each one's path, the dict that holds it, and its key."""
    for path, module in model.named_modules():
        for holder in (vars(module), module._buffers):
            for key, value in holder.items():
                if isinstance(value, Tensor) and value.ndim == 2:
                    yield f"{path}.{key}".lstrip("."), holder, key


def _check_own_graph(adapter: ModelAdapter) -> None:
    sample, model = adapter.sample, adapter.model
    size, given = sample.num_nodes, adapter.inputs(sample)
    for path, holder, key in [*_held_tensors(model)]:
        held = holder[key]
        is_graph = held.shape == (size, size) or (len(held) == 2 and not held.is_floating_point())
        if is_graph or (len(held) == size and adapter.ignores_edges):
            with adapter.trial(), uncached(model):
                clean = adapter.run(given)
                holder[key] = torch.zeros_like(held)
                try:
                    is_read = differ(adapter.run(given), clean)
                finally:
                    holder[key] = held
            if is_read:
                raise InputError(
                    f"The model reads its own `{path}`, which would not follow a change of the "
                    "edges. Let its forward compute that from its arguments."
                )
    scripts = [module for module in model.modules() if isinstance(module, torch.jit.ScriptModule)]
    if scripts and adapter.ignores_edges and "scatter" in str(scripts[0].inlined_graph):
        raise InputError(
            "The TorchScript model has one graph built in, and ignores the edges that it is "
            "given. Export it again with cached=False, or give the module that it was made from."
        )


def check_follows_edges(adapter: ModelAdapter, *, but: str = "") -> None:
    """Raises `InputError` if it reads anything, `but` one attribute, that flips would not reach."""
    sample, prepared = adapter.sample, adapter.inputs.prepare is not None
    surely = [] if prepared else surely_derived(sample)
    for name in [] if prepared else dict.fromkeys([*surely, *perhaps_derived(sample)]):
        if name != but and reads(adapter, name):
            raise needs_prepare(name, surely=name in surely)
    try:
        ignores_edges = adapter.ignores_edges
    except InputError:
        if not getattr(adapter.model, "takes_data", False):
            raise
        return  # a deployed model that predicts on one graph says so when it is attacked
    except Exception as error:
        raise InputError(
            f"On other edges the model fails with {first_line(error)}. It must take any number "
            "of edges, and what it needs for each edge must be an attribute of the data."
        ) from error
    _check_own_graph(adapter)
    if ignores_edges and not prepared and [*adapter.convention.sources.values()] == ["x"]:
        raise needs_prepare("x", surely=False)
