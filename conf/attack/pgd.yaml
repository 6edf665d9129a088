name: pgd
title: PGD
citation: Xu et al., 2019
_target_: lfr.attacks.PGD
rate: 0.1  # the most flips, as a share of the edges
mode: null  # poisoning or evasion; unset, it is evasion under problem=inductive
local_budget: null  # the most flips at a node, as a share of its degree
adaptive: true  # false attacks the undefended backbone, and transfers the flips
block_size: 20000  # candidates for insertion at a time
epochs: 100
step_size: 0.3
loss: tanh_margin  # or prob_margin
through_reweighting: true  # false takes the edge weights that a model derives as constants
