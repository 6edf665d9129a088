# The Nettack graphs of Jin et al. (2020), scored on their targets, and their baselines.
# Add your own with also.defense=... or also.backbone=... Pro-GNN, which takes an hour a cell on a
# CPU, is also.defense=prognn. Other graphs: dataset=citeseer,polblogs,pubmed
name: nettack
grids:
  - &defenses
    dataset: cora
    dataset.benchmark: nettack
    attack: none
    backbone: gcn
    backbone.hidden: 16
    defense: none,jaccard,svd
    seed: range(5)
  - &backbones
    dataset: cora
    dataset.benchmark: nettack
    attack: none
    backbone: gat,robust_gcn
    defense: none
    seed: range(5)
  - <<: *defenses
    attack: published
    attack.flips: 1,2,3,4,5
  - <<: *backbones
    attack: published
    attack.flips: 1,2,3,4,5
