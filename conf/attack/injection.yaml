name: injection
title: Injection
citation: Zheng et al., 2021
_target_: lfr.attacks.PGDInjection
nodes: 60
edges: 20  # of each new node, to test nodes
ones: real  # the most binary features at 1 in a new node; real: as many as in any real node
mode: evasion  # or poisoning
local_budget: null  # the most new edges at an old node, as a share of its degree
adaptive: true  # false attacks the undefended backbone, and transfers the nodes
block_size: 20000  # candidates for an edge at a time
epochs: 100
step_size: 0.3
loss: tanh_margin  # or prob_margin
through_reweighting: true  # false takes a filter's and a model's edge weights as constants
