"""A caller's graph or collection of graphs, as a problem's instance."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from lfr.adapters.graph import InputGraph
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Graph, Split
from lfr.core.settings import Settings
from lfr.data.options import TableOptions
from lfr.data.tensors import read_data
from lfr.data.tu import collection
from lfr.modules.matrices import edge_list_of
from lfr.modules.new_edges import NewEdges
from lfr.problems import (
    GraphProblem,
    InductiveProblem,
    LinkProblem,
    NodeProblem,
    Problem,
    ProblemInstance,
)

PROBLEMS: dict[str, Problem] = {
    p.name: p for p in (NodeProblem(), InductiveProblem(), LinkProblem(), GraphProblem())
}


def _collection(graphs: Any) -> Graph:
    """One `Graph`, from a list, a dataset or a batch of labelled graphs."""
    if hasattr(graphs, "to_data_list"):
        graphs = graphs.to_data_list()
    edges, features, labels, sizes = [], [], [], [0]
    for number, data in enumerate(graphs):
        y, ends, x = (getattr(data, name, None) for name in ("y", "edge_index", "x"))
        if y is None or ends is None or torch.as_tensor(y).numel() != 1 or not data.num_nodes:
            raise InputError(
                "problem='graph' takes a list or a dataset of graphs, each with nodes, an "
                f"edge_index and one label y. Correct item {number}."
            )
        if not ((ends >= 0) & (ends < data.num_nodes)).all():
            raise InputError(f"Graph {number} has an edge to a node that it lacks. Correct it.")
        edges.append(ends.cpu().numpy().T + sizes[-1])
        if x is not None:
            features.append(sp.csr_array(x.detach().cpu().to_dense().float().view(len(x), -1)))
        labels.append(torch.as_tensor(y).item())
        sizes.append(sizes[-1] + data.num_nodes)
    widths = {x.shape[1] for x in features}
    rows = sum(x.shape[0] for x in features)
    if not labels or len(widths) > 1 or rows not in (0, sizes[-1]):
        raise InputError("Give some graphs, all with x of one width for each node, or all without.")
    x = sp.vstack(features, format="csr") if features else None
    batch = np.repeat(np.arange(len(labels)), np.diff(sizes))
    whole = np.concatenate(edges)
    options = TableOptions(trusted_columns=tuple(getattr(data, "trusted_columns", ())))
    return collection("data", whole, x, batch, np.array(labels), options).reported()


def problem_named(problem: Problem | str, metric: str) -> Problem:
    if isinstance(problem, str):
        if problem not in PROBLEMS:
            raise InputError(f"problem='{problem}' is unknown. Use one of {[*PROBLEMS]}.")
        problem = PROBLEMS[problem]
    return problem if metric == "auto" else problem.model_copy(update={"metric": metric})


def _check_suits(problem: Problem, graph: Graph, *methods: Settings) -> None:
    refusal = problem.refusal(graph, *methods)
    if refusal:
        raise Skipped(refusal)


def on_nodes(
    given: InputGraph,
    graph: Graph,
    problem: Problem,
    metric: str,
    *methods: Settings,
    seed: int = 0,
) -> ProblemInstance:
    """A problem of nodes, on the caller's masks if any.

    `graph` is `given.graph`, perhaps with more classes.
    """
    if problem.kind != "node":
        raise InputError(f"Use problem='node' or 'inductive'. For '{problem.name}', use api.score.")
    problem = problem_named(problem, metric)
    _check_suits(problem, graph, *methods)
    # A deployed model knows its old nodes by their indices.
    graph = replace(graph, node_ids=np.arange(graph.num_nodes).astype(str))
    instance = problem.instantiate(
        graph, seed, lambda draw: given.split if len(given.given_splits) or not draw else draw()
    )
    return replace(instance, joinable=given.joinable)


def instance_of(data: Any, problem: Problem, seed: int, *methods: Settings) -> ProblemInstance:
    """Any problem, on the caller's data. Raises `Skipped` for a pairing with no meaning."""
    if problem.kind == "node":
        given = InputGraph(data, seed)
        return on_nodes(given, given.graph, problem, "auto", *methods, seed=seed)
    bare = TableOptions(labelled=False, random_split=True)
    graph = (
        _collection(data) if problem.kind == "graph" else read_data(data, "data", bare).reported()
    )
    _check_suits(problem, graph, *methods)
    is_data = graph.batch is None and hasattr(data, "to_dict")
    joinable = NewEdges(edge_list_of(data)[0]).joinable if is_data else None
    nobody = Split(*np.zeros((3, 0), np.int64))
    return replace(problem.instantiate(graph, seed, lambda draw: nobody), joinable=joinable)
