name: random
title: Random
_target_: lfr.attacks.RandomFlips
rate: 0.1  # flips, as a share of the edges
mode: poisoning  # or evasion
