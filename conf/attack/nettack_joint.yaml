# The targets are all test nodes of a degree above dataset.degree_above, which is 10 unless set.
# The command's other attacks are scored on the same nodes.
name: nettack_joint
title: Nettack-Joint
citation: Zügner et al., 2018; Jin et al., 2020
_target_: lfr.attacks.JointNettack
flips: 1  # for each target, all on one graph
mode: null  # poisoning or evasion; unset, it is evasion under problem=inductive
local_budget: null  # the most flips at a node, as a share of its degree
degree_test: true
engine: native  # or deeprobust
evade: none  # or middle, strictest: insert only what that setting of the defense would keep
