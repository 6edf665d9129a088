name: smoothed
title: Smoothing
colour: "#6699CC"
citation: Bojchevski et al., 2020
_target_: lfr.defenses.Smoothed
add: 0.001  # the chance that a pair without an edge gets one
delete: 0.4  # the chance that an edge is dropped
votes: 500  # noisy graphs that choose the class
samples: 10000  # fresh ones that bound its probability
significance: 0.01  # the chance that a prediction, or its certificate, is by luck

search_space:  # for a setting that is auto
  add: {low: 1e-4, high: 1e-2, log: true}
  delete: {low: 0.1, high: 0.8}
