# This project's own defense. It is not in the paper.
name: lfr_screen
title: lfr_screen (ours)
colour: "#56B4E9"
citation: this project
_target_: lfr.defenses.LFRScreen
min_score: auto  # the score that an edge needs; -1 keeps all
neighbour_weight: auto
benefit_of_doubt: 0.005  # the validation accuracy that screening may lose and still be chosen
