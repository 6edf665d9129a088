name: garnet
title: GARNET
colour: "#44AA99"
citation: Deng et al., 2022
_target_: lfr.defenses.GARNET
dimensions: auto  # the rank of the SVD; its authors use 50
with_features: auto  # or true, false
neighbours: 30
threshold: 3e-4

search_space:  # for a setting that is auto
  neighbours: [10, 20, 30, 50]
  threshold: {low: 1e-5, high: 1e-2, log: true}
