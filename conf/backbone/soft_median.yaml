name: soft_median
title: Soft-Median-GDC
citation: Geisler et al., 2021
_target_: lfr.models.SoftMedian
layers: 2
hidden: 64
dropout: 0.5
lr: 0.01
weight_decay: 1e-3
epochs: 200
teleport: 0.15
neighbours: 64
temperature: 0.5
