# Pro-GNN's poisoned graphs. The command's other attacks run on the same nodes and split.
name: published
title: Published
citation: Jin et al., 2020
_target_: lfr.attacks.Published
rate: 0.1  # Metattack's graph: 0.05, 0.1, 0.15, 0.2 or 0.25
flips: null  # 1 to 5: Nettack's graph instead, with so many flips for each target
mode: null  # poisoning or evasion; unset, it is evasion under problem=inductive
