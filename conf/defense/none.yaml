name: none
title: Undefended
colour: "#777777"
_target_: lfr.defenses.NoDefense
