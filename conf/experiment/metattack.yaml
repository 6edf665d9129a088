# Table 2 of Jin et al. (2020): their Metattack graphs and split, and their baselines.
# Add your own with also.defense=... or also.backbone=... Pro-GNN, which takes an hour a cell on a
# CPU, is also.defense=prognn. Other graphs: dataset=citeseer,polblogs,pubmed,cora_ml
name: metattack
grids:
  - &defenses
    dataset: cora
    dataset.benchmark: metattack
    attack: none
    backbone: gcn
    backbone.hidden: 16
    defense: none,jaccard,svd
    seed: range(5)
  - &backbones
    dataset: cora
    dataset.benchmark: metattack
    attack: none
    backbone: gat,robust_gcn
    defense: none
    seed: range(5)
  - <<: *defenses
    attack: published
    attack.rate: 0.05,0.1,0.15,0.2,0.25
  - <<: *backbones
    attack: published
    attack.rate: 0.05,0.1,0.15,0.2,0.25
