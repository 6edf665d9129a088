name: lfr_certified
title: LFR-Certified
colour: "#117733"
citation: this project
_target_: lfr.defenses.LFRCertified
weight: auto  # of the old neighbours' votes: more clean accuracy, and less certified
