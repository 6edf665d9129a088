# A-Meta-Self.
name: mettack
title: Mettack
citation: Zügner and Günnemann, 2019
_target_: lfr.attacks.Mettack
rate: 0.1  # flips, as a share of the edges
mode: poisoning  # or evasion
steps: 100  # of inner training, for each flip
lr: 0.01
degree_test: false
engine: native  # or deeprobust
evade: none  # or middle, strictest: insert only what that setting of the defense would keep
