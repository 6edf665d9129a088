name: label_random
title: Random labels
_target_: lfr.attacks.RandomLabels
rate: 0.2  # the labels that change, as a share of the training and validation labels
