name: graph_unet
title: Graph-U-Net
citation: Gao and Ji, 2019
_target_: lfr.models.GraphUNet
depth: 1  # poolings, so two levels
pool_ratio: 0.5
hidden: 128
dropout: 0.5
lr: 0.01
weight_decay: 5e-4
epochs: 200
