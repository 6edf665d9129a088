name: none
title: No attack
_target_: lfr.attacks.NoAttack
