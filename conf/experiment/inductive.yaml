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
    defense: none,taught_features,lfr_certified,smoothed,adversarial,features_only,lfr_robust,lfr_screen,jaccard,gnnguard,lfr,svd,garnet,strg,gpr_gae
  - &backbones
    <<: *graphs
    backbone: mlp,appnp,gprgnn,robust_gcn,gat,sage,grand,rung,soft_median,gin,evennet,noisy_gcn
    defense: none
  - &hardened
    <<: *graphs
    backbone: gprgnn
    defense: adversarial
  - &recommended
    <<: *graphs
    backbone: grand
    defense: lfr_certified
    defense.weight: 0.6
    defense.new_votes: true

  - <<: [&local {attack: suite, attack.local_budget: 0.5, attack.rate: "0.1,0.25,0.5"}, *defenses]
  - <<: [*local, *backbones]
  - <<: [*local, *hardened]
  - <<: [*local, *recommended]

  - <<: [&free {attack: suite, attack.local_budget: "null", attack.rate: 0.1}, *defenses]
  - <<: [*free, *backbones]
  - <<: [*free, *hardened]
  - <<: [*free, *recommended]

  - <<: [&features {attack: feature_suite, attack.rate: 0.1}, *defenses]
  - <<: [*features, *backbones]
  - <<: [*features, *hardened]
  - <<: [*features, *recommended]

  - <<: [&injection {attack: injection_suite}, *defenses]
  - <<: [*injection, *backbones]
  - <<: [*injection, *hardened]
  - <<: [*injection, *recommended]

  - <<: [&larger {attack: suite, attack.local_budget: "null", attack.rate: "0.25,0.5"}, *defenses]
  - <<: [*larger, *backbones]
  - <<: [*larger, *hardened]
  - <<: [*larger, *recommended]
