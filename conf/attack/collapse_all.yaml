name: collapse_all
title: Collapse-All
citation: this project
_target_: lfr.attacks.CollapseAll
rate: 0.1  # the most flips, as a share of the edges
mode: null  # poisoning or evasion; unset, it is evasion under problem=inductive
local_budget: null  # the most flips at a node, as a share of its degree
twins: 8  # the nodes that collapse at each rank
rounds: 20  # the most truncations for each rank, and for each of four finer steps
