# This project's own defense. It is not in the paper.
name: lfr_robust
title: lfr_robust (ours)
citation: this project
_target_: lfr.defenses.LFRRobust
strictness: auto  # how much an edge's weight depends on its ends' agreement
neighbour_weight: auto
anchor: 0.8  # the weight of a node's own features
benefit_of_doubt: 0.005  # the validation accuracy that the safer neighbour_weight may lose

search_space:  # for a setting that is auto
  anchor: {low: 0.1, high: 2.0, log: true}
