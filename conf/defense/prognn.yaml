# conf/tuned/ has its authors' settings for Cora, Citeseer and Pubmed.
name: prognn
title: Pro-GNN
colour: "#CC79A7"
citation: Jin et al., 2020
_target_: lfr.defenses.ProGNN
sparsity: 5e-4     # α
nuclear: 1.5       # β
task_weight: 1.0   # γ
smoothness: 0.0    # λ
structure_lr: 0.01 # η
momentum: 0.9
backbone_lr: 0.01  # replaces the backbone's
epochs: 400        # replaces the backbone's
inner: 2
stride: 1          # epochs for each step of the structure; above 1, an approximation
shrinkage: eigh    # or products: an approximation, which is fast on a GPU

search_space:  # for a setting that is auto
  sparsity: {low: 1e-4, high: 0.5, log: true}
  nuclear: {low: 0.5, high: 3.0}
  smoothness: [0.0, 1e-4, 1e-3, 1e-2]
  backbone_lr: {low: 1e-4, high: 0.05, log: true}
