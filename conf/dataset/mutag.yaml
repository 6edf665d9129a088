# A collection of graphs, for problem=graph.
name: mutag
title: MUTAG
citation: Debnath et al., 1991
_target_: lfr.data.Catalogued
source: mutag
released_adjacency: raw  # the main channel under LFR in the authors' script
