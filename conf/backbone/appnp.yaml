name: appnp
title: APPNP
citation: Gasteiger et al., 2019
_target_: lfr.models.APPNP
layers: 2
hidden: 64
dropout: 0.5
lr: 0.01
weight_decay: 5e-4
epochs: 200
steps: 10
teleport: 0.1
