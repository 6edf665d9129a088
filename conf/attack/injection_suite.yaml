name: injection_suite
title: Worst case by injection
citation: this project
_target_: lfr.robustness.feature_suites.InjectionSuite
nodes: 60
edges: 20  # of each new node, to test nodes
ones: real  # the most binary features at 1 in a new node; real: as many as in any real node
mode: evasion  # or poisoning
local_budget: null  # the most new edges at an old node, as a share of its degree
effort: 1.0  # scales every member's steps; below 1 only for a dry run
