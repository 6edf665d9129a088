name: sgc
_target_: lfr.models.SGC
layers: 2  # propagation steps
lr: 0.01
weight_decay: 5e-4
epochs: 200
