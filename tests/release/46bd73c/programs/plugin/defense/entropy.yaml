name: entropy
title: Entropy
_target_: my_loss.Entropy
weight: 0.2
