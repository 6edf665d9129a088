name: collapse
title: Collapse
citation: this project
_target_: lfr.attacks.Collapse
rate: 0.1  # the most flips, as a share of the edges
mode: evasion  # or poisoning
local_budget: null  # the most flips at a node, as a share of its degree
tries: 3
rounds: 40  # truncations for each try
