name: anneal
title: Annealing
_target_: lfr.attacks.Anneal
rate: 0.1  # the most flips, as a share of the edges
mode: evasion  # or poisoning
local_budget: null  # the most flips at a node, as a share of its degree
adaptive: true  # false attacks the undefended backbone, and transfers the flips
calls: 12000  # of the model
start: pgd  # or none; a model with no relaxation starts from none
temperature: 0.15  # at the start, as a share of what a flip is worth
