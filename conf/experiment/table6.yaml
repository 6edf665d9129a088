# Alternating against joint training. One d keeps the times comparable.
name: table6
grids:
  - dataset: cora,citeseer
    attack: mettack
    defense: lfr
    defense.d: 25
    defense.training: alternating,joint
    seed: range(5)
