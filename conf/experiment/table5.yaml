# Which frequencies, and whether the filter is learned. One d keeps the bands the same size.
name: table5
grids:
  - dataset: cora,citeseer
    attack: mettack
    defense: lfr
    defense.d: 25
    defense.band: low,high,random,all
    defense.filter: learned,fixed
    seed: range(5)
