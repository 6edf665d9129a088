name: dice
title: DICE
citation: Waniek et al., 2018
_target_: lfr.attacks.DICE
rate: 0.1  # the most flips, as a share of the edges
mode: poisoning  # or evasion
