name: link
title: Link prediction
_target_: lfr.problems.LinkProblem
val_share: 0.05  # of the edges
test_share: 0.1
dimensions: 64  # of a node's outputs
