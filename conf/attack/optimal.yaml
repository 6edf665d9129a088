name: optimal
title: Optimal
citation: this project
_target_: lfr.attacks.Optimal
rate: 0.1  # the most flips, as a share of the edges
mode: evasion
local_budget: null  # the most flips at a node, as a share of its degree
