# A-Meta-Self.
name: mettack
title: Mettack
citation: Zügner and Günnemann, 2019
_target_: lfr.attacks.Mettack
rate: 0.1  # flips, as a share of the edges
mode: null  # poisoning or evasion; unset, it is evasion under problem=inductive
local_budget: null  # the most flips at a node, as a share of its degree
steps: 100  # of inner training, for each flip
lr: 0.01
degree_test: false
engine: native  # or deeprobust
evade: none  # or middle, strictest: insert only what that setting of the defense would keep
