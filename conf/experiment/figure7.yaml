# LFR on the clean graph and under Nettack-One, by α.
name: figure7
grids:
  - dataset: cora
    attack: none,nettack_one
    defense: none,lfr
    defense.d: 25
    defense.alpha: 0.1,0.2,0.3,0.4,0.5,0.6,0.7,0.8,0.9
