name: robust_gcn
title: RGCN
citation: Zhu et al., 2019
_target_: lfr.models.RobustGCN
layers: 2
hidden: 32
dropout: 0.6
lr: 0.01
weight_decay: 0.0  # l2_weight takes its place
epochs: 200
gamma: 1.0
kl_weight: 5e-4
l2_weight: 5e-4
