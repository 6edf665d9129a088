# Each defense against attackers who know of it, with the MLP as the floor.
name: adaptive
tuning_targets: first
grids:
  - dataset: cora
    backbone: mlp
    attack: none
    defense: none
  - dataset: cora
    backbone: gcn
    attack: none
    defense: &defenses none,jaccard,svd,gnnguard,lfr,lfr_screen
  - dataset: cora
    backbone: gcn
    attack: prbcd
    attack.rate: &rates 0.05,0.1,0.2
    attack.mode: evasion,poisoning
    attack.adaptive: true,false
    defense: *defenses
  - dataset: cora
    backbone: gcn
    attack: mettack
    attack.rate: *rates
    attack.evade: &evade none,middle,strictest
    defense: *defenses
  - dataset: cora
    backbone: gcn
    attack: nettack_one,nettack_multi
    attack.evade: *evade
    defense: *defenses
