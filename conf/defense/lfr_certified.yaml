name: lfr_certified
title: LFR-Certified
colour: "#117733"
citation: this project
_target_: lfr.defenses.LFRCertified
weight: auto  # of the neighbours' votes: more clean accuracy, and less certified
new_votes: false  # true lets new nodes vote too: a higher proof, but injected nodes then vote
