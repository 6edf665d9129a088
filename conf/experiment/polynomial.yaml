# LFR with its eigenvectors and with this project's polynomial in their place.
name: polynomial
grids:
  - dataset: cora,citeseer
    split_seed: 0,1,2
    seed: range(5)
    attack: none,mettack
    defense: lfr
    defense.d: 5
    defense.basis: eigen,polynomial
  - dataset: pubmed
    attack: none,mettack
    defense: lfr
    defense.d: 5
    defense.basis: eigen,polynomial
