name: feature_random
title: Random features
_target_: lfr.attacks.RandomFeatures
rate: 0.1  # as for feature_pgd
editable: test  # or all, or a list of node ids
mode: evasion  # or poisoning
