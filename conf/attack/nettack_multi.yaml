name: nettack_multi
title: Nettack-Multi
citation: Zügner et al., 2018
_target_: lfr.attacks.Nettack
budget: degree  # flips per target: a number, or degree
targets: 40
grouped: false  # true: targets whose flips share no node share a training; an approximation
mode: null  # poisoning or evasion; unset, it is evasion under problem=inductive
local_budget: null  # the most flips at a node, as a share of its degree
degree_test: true
engine: native  # or deeprobust
evade: none  # or middle, strictest: insert only what that setting of the defense would keep
