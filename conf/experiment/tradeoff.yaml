# What lfr_certified's one setting trades. With local budgets, a rate of 1 is as good as any.
name: tradeoff
grids:
  - problem: inductive
    dataset: cora,citeseer,pubmed
    dataset.largest_component: true
    split_seed: 0,1,2
    attack: none,optimal
    attack.rate: 1.0
    attack.local_budget: 0.5
    defense: taught_features,lfr_certified
    defense.weight: 0.125,0.25,0.5,1,2,4
