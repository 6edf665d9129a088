# @package _global_
defense:
  smoothness: 1e-4
  backbone_lr: 5e-4
  epochs: 1000
