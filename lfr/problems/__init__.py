"""What is learned: nodes' classes, links, or whole graphs' classes.

Each problem is a split, a readout, a loss and a metric. Everything else is shared.
"""

from lfr.problems.base import Problem, ProblemInstance
from lfr.problems.graph import GraphProblem
from lfr.problems.inductive import InductiveProblem
from lfr.problems.link import LinkProblem
from lfr.problems.node import NodeProblem

__all__ = [
    "GraphProblem",
    "InductiveProblem",
    "LinkProblem",
    "NodeProblem",
    "Problem",
    "ProblemInstance",
]
