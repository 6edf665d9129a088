name: random
title: Random
_target_: lfr.attacks.RandomFlips
rate: 0.1  # flips, as a share of the edges
mode: null  # poisoning or evasion; unset, it is evasion under problem=inductive
local_budget: null  # the most flips at a node, as a share of its degree
