name: probe
title: Probe
citation: this project
_target_: lfr.attacks.Probe
rate: 0.1  # the most flips, as a share of the edges
mode: evasion  # or poisoning
local_budget: null  # the most flips at a node, as a share of its degree
adaptive: true  # false attacks the undefended backbone, and transfers the flips
stages: 12
queries: 25  # calls of the model in each stage
