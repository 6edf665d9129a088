"""A caller's graph or collection of graphs, as a problem's instance."""

from dataclasses import replace
from typing import Any

import numpy as np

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
    graphs = list(graphs)
    trusted = getattr(graphs[-1], "trusted_columns", ()) if graphs else ()
    return collection(graphs, "data", TableOptions(trusted_columns=tuple(trusted))).reported()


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
