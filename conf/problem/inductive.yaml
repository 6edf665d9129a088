name: inductive
title: New nodes
citation: Gosch et al., 2023
_target_: lfr.problems.InductiveProblem
train_per_class: 20  # these three apply unless the dataset gives a split
val_per_class: 20
test_share: 0.1  # of each class, rounded up
metric: auto  # or accuracy, balanced_accuracy, f1, roc_auc
