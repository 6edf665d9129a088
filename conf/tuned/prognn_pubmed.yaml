# @package _global_
defense:
  sparsity: 0.3
  nuclear: 2.5
  smoothness: 1e-3
  epochs: 100
  inner: 30
