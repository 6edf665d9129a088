name: label_flip
title: Label flips
citation: Lingam et al., 2024
_target_: lfr.attacks.LabelFlip
rate: 0.2  # the labels that change, as a share of the training and validation labels
