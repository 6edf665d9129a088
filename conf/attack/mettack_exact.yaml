name: mettack_exact
title: Metattack
citation: Zügner and Günnemann, 2019
_target_: lfr.attacks.MettackExact
rate: 0.1  # the most flips, as a share of the edges
mode: null  # poisoning or evasion; unset, it is evasion under problem=inductive
local_budget: null  # the most flips at a node, as a share of its degree
steps: 100  # of inner training, for each flip
lr: 0.1
degree_test: false
evade: none  # or middle, strictest: insert only what that setting of the defense would keep
