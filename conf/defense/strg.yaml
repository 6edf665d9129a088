name: strg
title: STRG
colour: "#999933"
citation: Li et al., 2023
_target_: lfr.defenses.STRG
per_class: auto  # or a number; its authors use 80
hidden: 1024  # of the MLP that labels the nodes
epochs: 200  # of that MLP

search_space:  # for a setting that is auto
  hidden: [256, 512, 1024]
