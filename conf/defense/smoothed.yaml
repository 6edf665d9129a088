name: smoothed
title: Smoothing
colour: "#44AA99"
citation: Bojchevski et al., 2020
_target_: lfr.defenses.Smoothed
add: 0.001  # the chance that a pair without an edge gets one
delete: 0.4  # the chance that an edge is dropped
votes: 500  # noisy graphs that choose the class
samples: 10000  # fresh ones that bound its probability
alpha: 0.01  # the chance that a prediction, or its certificate, is by luck
