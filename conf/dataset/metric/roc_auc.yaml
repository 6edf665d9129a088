# @package problem
# For a dataset whose authors score it so. An override of problem.metric comes after this.
metric: roc_auc
