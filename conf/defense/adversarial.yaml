name: adversarial
title: Adversarial training
colour: "#661100"
citation: Gosch et al., 2023
_target_: lfr.defenses.Adversarial
threat: edges  # or features, injection
rate: 0.2  # the budget of the attack that it trains on
local_budget: 0.5  # for edges: the most flips at a node, as a share of its degree; or null
steps: 10  # of that attack, in each epoch
warm_up: 10  # clean epochs at the start

search_space:  # for a setting that is auto
  rate: [0.05, 0.1, 0.2, 0.4]
