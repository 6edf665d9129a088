name: gpr_gae
title: GPR-GAE
colour: "#AA4499"
citation: Lee and Park, 2025
_target_: lfr.defenses.GPRGAE
hidden: 128  # of the encoder; the decoder has four times as many
hops: 7  # the number of filters, and the reach of the widest
epochs: 2000  # of the pretraining, which cells share
noise: 0.75  # the false edges of an epoch, for each true one
dropout: 0.7
lr: 0.01
weight_decay: 1e-4
steps: 5  # the most times that a graph is purified
