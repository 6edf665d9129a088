name: injection_random
title: Random injection
_target_: lfr.attacks.RandomInjection
nodes: 60
edges: 20  # of each new node, to test nodes
ones: real  # the most binary features at 1 in a new node; real: as many as in any real node
mode: evasion  # or poisoning
local_budget: null  # the most new edges at an old node, as a share of its degree
