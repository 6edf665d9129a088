name: graph
title: Graph classification
_target_: lfr.problems.GraphProblem
train_share: 0.8  # of each class's graphs
val_share: 0.1
metric: auto  # or accuracy, balanced_accuracy, f1, roc_auc
