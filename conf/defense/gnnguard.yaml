name: gnnguard
title: GNNGuard
colour: "#009E73"
citation: Zhang and Zitnik, 2020
_target_: lfr.defenses.GNNGuard
variant: released  # or paper
cut: ${protocol.cut}  # a cosine, or auto; for the released variant
weight_decay: 0.0  # replaces the backbone's

search_space:  # for a setting that is auto
  weight_decay: [0.0, 5e-5, 5e-4, 5e-3]
