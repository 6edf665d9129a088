# One fixed protocol: the worst case of the suite, on the largest components. Cells run in the order
# of these grids. Add your own with also.defense=... or also.backbone=...
name: leaderboard
grids:
  - &defenses
    dataset: cora,citeseer
    dataset.largest_component: true
    split_seed: 0,1,2
    attack: none
    backbone: gcn
    defense: none,features_only,lfr_robust,jaccard,gnnguard,lfr,svd,lfr_screen,garnet,strg,adversarial,prognn
  - &backbones
    dataset: cora,citeseer
    dataset.largest_component: true
    split_seed: 0,1,2
    attack: none
    backbone: mlp,appnp,sage,grand,rung,gat,soft_median,gprgnn,robust_gcn,gin,evennet,noisy_gcn
    defense: none
  - <<: *defenses
    attack: suite
    attack.mode: evasion,poisoning
    attack.rate: 0.1,0.2,0.05
  - <<: *backbones
    attack: suite
    attack.mode: evasion,poisoning
    attack.rate: 0.1,0.2,0.05
