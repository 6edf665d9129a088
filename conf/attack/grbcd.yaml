name: grbcd
title: GR-BCD
citation: Geisler et al., 2021
_target_: lfr.attacks.GRBCD
rate: 0.1  # the most flips, as a share of the edges
mode: null  # poisoning or evasion; unset, it is evasion under problem=inductive
local_budget: null  # the most flips at a node, as a share of its degree
adaptive: true  # false attacks the undefended backbone, and transfers the flips
block_size: 20000
epochs: 100
loss: tanh_margin  # or prob_margin
