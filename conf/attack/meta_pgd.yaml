name: meta_pgd
title: Meta-PGD
citation: Mujkanovic et al., 2022
_target_: lfr.attacks.MetaPGD
rate: 0.1  # the most flips, as a share of the edges
mode: null  # poisoning or evasion; unset, it is evasion under problem=inductive
local_budget: null  # the most flips at a node, as a share of its degree
adaptive: true  # false attacks the undefended backbone, and transfers the flips
block_size: 10000
epochs: 50
steps: 6  # of unrolled training, for each epoch
step_size: 0.6
loss: tanh_margin  # or prob_margin
