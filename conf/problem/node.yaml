name: node
title: Node classification
_target_: lfr.problems.NodeProblem
metric: auto  # or accuracy, balanced_accuracy, f1, roc_auc
