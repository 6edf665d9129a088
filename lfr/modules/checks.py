"""Whether a model gets all that it reads, and whether all of that follows a change of the edges."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from inspect import Parameter
from itertools import combinations, product
from typing import Any

import torch
from torch import Tensor, nn

from lfr.core.errors import InputError, first_line
from lfr.modules.attributes import edge_values
from lfr.modules.calling import ADVICE, DefaultCall, is_for_edge_values, offered
from lfr.modules.derived import needs_prepare
from lfr.modules.messages import uncached
from lfr.modules.runner import ModuleRunner, differ
from lfr.runtime.randomness import seeded_torch

#: Parameters of PyG's own models that serve batches and sampling. A whole graph needs none.
_BATCHING = ("batch", "size", "ptr", "num_sampled_", "num_nodes", "return_")


def reads(runner: ModuleRunner, name: str) -> bool:
    """Whether the logits depend on this attribute of the `Data` that the model is given."""
    given = copy.copy(runner.inputs(runner.sample))
    holders = [store for store in given.stores if name in store]
    for store in holders:
        del store[name]
    return bool(holders) and runner.does_otherwise_on(given, prepared=True)


def is_needed(runner: ModuleRunner, name: str) -> bool:
    """Whether `prepare` or the model reads this attribute."""
    sample = runner.sample
    del sample[name]
    return runner.does_otherwise_on(sample)


def _check_steady(runner: ModuleRunner) -> None:
    first = runner.sample_logits
    with torch.no_grad(), seeded_torch(1, "second call", first.device):
        second = runner(runner.sample)
    if not torch.allclose(first, second, rtol=1e-3, atol=1e-4):
        raise InputError(
            "In eval mode the model gives other outputs on each call, so it has no one accuracy. "
            "Pass training=self.training to its F.dropout calls, and give `prepare` a fixed seed."
        )


def _fillings(call: DefaultCall, left: list[Parameter], given: Any) -> Iterator[dict[str, str]]:
    """Attributes for one of the parameters `left`, or for two, as labels come with their mask."""
    used = {source.removesuffix("_dict") for source in call.sources.values()}
    spare = [name for name in offered(given) if name not in used and not name.endswith("_dict")]
    of_edges = [name for name in spare if name in edge_values(given)]
    fitting = {p.name: of_edges if is_for_edge_values(p) else spare for p in left}
    for parameters in [*combinations(fitting, 1), *combinations(fitting, 2)]:
        for names in product(*(fitting[parameter] for parameter in parameters)):
            yield dict(zip(parameters, names, strict=True))


def _check_optional_parameters(runner: ModuleRunner) -> list[str]:
    """Stops if the data could fill one. Returns a note on each other one that gets nothing."""
    call = runner.forward
    if not isinstance(call, DefaultCall):
        return []
    given = runner.inputs(runner.sample)
    optional = [p for p in call.unfilled(given) if p.default is None]
    left = [p for p in optional if not p.name.startswith(_BATCHING)]
    for filling in _fillings(call, left, given):
        logits = runner.sample_logits
        with suppress(Exception), runner.trial():  # it does not fit there
            logits = runner.run(given, call.giving(filling))
        if differ(logits, runner.sample_logits):
            parameter, name = next(iter(filling.items()))
            raise InputError(
                f"data.{name} could be the model's `{parameter}`, and would change its outputs. "
                f"{ADVICE} Or, if you pass it so, set data.{parameter} = data.{name}."
            )
    unused = [p.name for p in left if not is_for_edge_values(p)]
    return [f"The model's `{name}` is left at None. To fill it, give forward=." for name in unused]


def check_call(runner: ModuleRunner) -> list[str]:
    """Stops unless the call has one meaning and one result. Returns notes."""
    _check_steady(runner)
    return _check_optional_parameters(runner)


def check_derived(
    runner: ModuleRunner, derived: Callable[[], dict[str, bool]], *, but: str = ""
) -> None:
    """Stops if the model reads an attribute, `but` that one, which flips would leave behind.

    `derived` names each that may have been computed from the edges, and whether it surely was.
    """
    if runner.inputs.prepare:
        return
    for name, surely in derived().items():
        if name != but and reads(runner, name):
            raise needs_prepare(name, surely=surely)
    if isinstance(runner.forward, DefaultCall) and [*runner.forward.sources.values()] == ["x"]:
        raise needs_prepare("x", surely=False)


def _held_matrices(model: nn.Module) -> Iterator[tuple[str, dict[str, Any], str]]:
    """The matrices that are no parameters: each one's path, the dict that holds it, and its key."""
    for path, module in model.named_modules():
        for holder in (vars(module), module._buffers):
            for key, value in list(holder.items()):
                if isinstance(value, Tensor) and value.ndim == 2:
                    yield f"{path}.{key}".lstrip("."), holder, key


def check_follows_edges(runner: ModuleRunner) -> None:
    """Stops if the model fails on other edges, or reads a graph that it holds itself."""
    model = runner.model
    try:
        ignores_edges = runner.ignores_edges
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"On other edges the model fails with {first_line(error)}. It must take any number "
            "of edges, and what it needs for each edge must be an attribute of the data."
        ) from error
    size = runner.sample.num_nodes
    with uncached(model):
        for path, holder, key in _held_matrices(model):
            matrix = holder[key]
            is_edge_list = len(matrix) == 2 and not matrix.is_floating_point()
            is_adjacency = matrix.shape == (size, size)
            if is_edge_list or is_adjacency or (len(matrix) == size and ignores_edges):
                holder[key] = torch.zeros_like(matrix)
                is_read = runner.does_otherwise_on(runner.sample)
                holder[key] = matrix
                if is_read:
                    raise InputError(
                        f"The model reads its own `{path}`, which would not follow a change of the "
                        "edges. Let its forward compute that from its arguments."
                    )
    scripts = [module for module in model.modules() if isinstance(module, torch.jit.ScriptModule)]
    if scripts and ignores_edges and "scatter" in str(scripts[0].inlined_graph):
        raise InputError(
            "The TorchScript model has one graph built in, and ignores the edges that it is "
            "given. Export it again with cached=False, or give the module that it was made from."
        )
