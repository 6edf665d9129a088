name: dice
title: DICE
citation: Waniek et al., 2018
_target_: lfr.attacks.DICE
rate: 0.1  # the most flips, as a share of the edges
mode: null  # poisoning or evasion; unset, it is evasion under problem=inductive
local_budget: null  # the most flips at a node, as a share of its degree
