# Whether the channels need to share their weights.
name: table9
grids:
  - dataset: cora,citeseer,amazon_photo
    attack: mettack
    defense: none,lfr_noshare,lfr
    seed: range(5)
