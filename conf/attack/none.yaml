name: none
_target_: lfr.attacks.NoAttack
