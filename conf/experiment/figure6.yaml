# LFR under Nettack-One, by d.
name: figure6
grids:
  - dataset: cora
    attack: nettack_one
    defense: none,lfr
    defense.d: range(5,51,5)
