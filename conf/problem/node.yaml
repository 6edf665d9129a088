name: node
title: Node classification
_target_: lfr.problems.NodeProblem
