name: rung
title: RUNG
citation: Hou et al., 2024
_target_: lfr.models.RUNG
layers: 2
hidden: 64
dropout: 0.5
lr: 0.05
weight_decay: 5e-3  # chosen on validation; its authors released 5e-4
epochs: 300
steps: 10
anchor: 0.1111111111111111  # λ = 1/9
gamma: 6.0
under_root: distance  # or square, which its authors use with gamma=36
