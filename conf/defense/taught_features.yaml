name: taught_features
title: Taught features
colour: "#555555"
citation: this project
_target_: lfr.defenses.TaughtFeatures
