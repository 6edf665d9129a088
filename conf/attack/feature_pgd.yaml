name: feature_pgd
title: Feature PGD
_target_: lfr.attacks.FeaturePGD
rate: 0.1  # binary: switches, as a share of the editable nodes' ones; real: standard deviations
editable: test  # or all, or a list of node ids
mode: evasion  # or poisoning
adaptive: true  # false attacks the undefended backbone, and transfers the change
epochs: 60
step_size: 0.3
loss: tanh_margin  # or prob_margin
through_reweighting: true  # false takes a filter's and a model's edge weights as constants
