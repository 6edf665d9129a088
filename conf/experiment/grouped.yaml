# What sharing a training among targets does to the accuracy.
name: grouped
tuning_targets: first
grids:
  - dataset: cora
    attack: nettack_one,nettack_multi
    attack.grouped: false,true
    defense: none,jaccard,svd,gnnguard,lfr,lfr_screen
  - dataset: cora
    attack: nettack_one,nettack_multi
    attack.grouped: false,true
    split_seed: 1,2
  - dataset: citeseer
    attack: nettack_one
    attack.grouped: false,true
    defense: none,jaccard,svd,gnnguard
  - dataset: cora
    attack: nettack_one
    attack.grouped: false,true
    defense: lfr_noshare,lfr_robust,features_only
    defense.d: 5
