name: jaccard
title: Jaccard
colour: "#0072B2"
citation: Wu et al., 2019
_target_: lfr.defenses.Jaccard
threshold: ${protocol.threshold}  # a similarity, or auto
