name: lfr
title: LFR
colour: "#D55E00"
citation: Chang et al., 2021
_target_: lfr.defenses.LFR
d: ${protocol.d}  # the percentage of frequencies, or auto
alpha: 0.5  # the chance that an epoch trains the low-frequency channel
training: alternating  # or joint
share: true
band: low  # or high, random, all
filter: learned  # or fixed
predict: main  # or low, both: the channel that is scored
basis: eigen  # or polynomial: this project's approximation, for large graphs
order: 16  # the polynomial's degree

search_space:  # for a setting that is auto
  alpha: {low: 0.1, high: 0.9}
