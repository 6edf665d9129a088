name: precomputed
title: Precomputed
_target_: lfr.attacks.Precomputed
path: null  # an .npz adjacency over the same nodes
