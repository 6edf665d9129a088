name: suite
title: Worst case
citation: this project
_target_: lfr.robustness.suite.Suite
rate: 0.1  # the most flips, as a share of the edges
mode: evasion  # or poisoning
local_budget: null  # the most flips at a node, as a share of its degree
also: []  # further attacks, as module.Class
effort: 1.0  # scales every member's steps; below 1 only for a dry run
