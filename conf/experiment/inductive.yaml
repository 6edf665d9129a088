# The leaderboard for new nodes: the worst case of each threat's suite, on the largest components.
# Cells run in the order of these grids. Add your own with also.defense=... or also.backbone=...,
# which join each grid that compares several defenses or backbones.
name: inductive
grids:
  - &defenses
    <<: &graphs
      problem: inductive
      dataset: cora,citeseer
      dataset.largest_component: true
      split_seed: 0,1,2
      attack: none
    backbone: gcn
    defense: none,taught_features,lfr_certified,smoothed,adversarial,features_only,lfr_robust,lfr_screen,jaccard,gnnguard,lfr,svd,garnet,strg
  - &backbones
    <<: *graphs
    backbone: mlp,appnp,gprgnn,robust_gcn,gat,sage,grand,rung,soft_median
    defense: none
  - &hardened
    <<: *graphs
    backbone: gprgnn
    defense: adversarial

  - <<: [&local {attack: suite, attack.local_budget: 0.5, attack.rate: "0.1,0.25,0.5"}, *defenses]
  - <<: [*local, *backbones]
  - <<: [*local, *hardened]

  - <<: [&free {attack: suite, attack.local_budget: "null", attack.rate: 0.1}, *defenses]
  - <<: [*free, *backbones]
  - <<: [*free, *hardened]

  - <<: [&features {attack: feature_suite, attack.rate: 0.1}, *defenses]
  - <<: [*features, *backbones]
  - <<: [*features, *hardened]

  - <<: [&injection {attack: injection_suite}, *defenses]
  - <<: [*injection, *backbones]
  - <<: [*injection, *hardened]

  - <<: [&larger {attack: suite, attack.local_budget: "null", attack.rate: "0.25,0.5"}, *defenses]
  - <<: [*larger, *backbones]
  - <<: [*larger, *hardened]
