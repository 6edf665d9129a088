# Heterophilous graphs.
name: table11
grids:
  - dataset: wisconsin,chameleon
    backbone: gcn,jknet
    attack: none,mettack
    defense: none,gnnguard,lfr
    seed: range(5)
