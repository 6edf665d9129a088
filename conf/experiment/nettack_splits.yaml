# Further splits for the verdicts under Nettack, which make ten with the reference's three.
name: nettack_splits
tuning_targets: first
grids:
  - split_seed: range(3,10)
    dataset: cora,citeseer
    attack: nettack_one,nettack_multi
    attack.grouped: true
    defense: none,lfr
