# Which part of the authors' script gives its gain.
name: controls
tuning_targets: first
grids:
  - dataset: cora,citeseer
    attack: nettack_one,nettack_multi
    split_seed: 0,1,2
    protocol: paper
    defense: none,lfr
  - dataset: cora,citeseer
    attack: nettack_one,nettack_multi
    split_seed: 0,1,2
    protocol: released
    defense: none,lfr
    protocol.warm_start: true,false
    protocol.adjacency: normalized,raw
