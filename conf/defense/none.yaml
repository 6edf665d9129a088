name: none
_target_: lfr.defenses.NoDefense
