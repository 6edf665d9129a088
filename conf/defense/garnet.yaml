name: garnet
title: GARNET
colour: "#44AA99"
citation: Deng et al., 2022
_target_: lfr.defenses.GARNET
dimensions: auto  # the rank of the SVD; its authors use 50
with_features: auto  # or true, false
neighbours: 30
threshold: 3e-4
