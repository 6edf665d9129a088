# A collection of graphs, for problem=graph.
name: proteins
title: PROTEINS
citation: Borgwardt et al., 2005
_target_: lfr.data.Catalogued
source: proteins
released_adjacency: raw  # the main channel under LFR in the authors' script
