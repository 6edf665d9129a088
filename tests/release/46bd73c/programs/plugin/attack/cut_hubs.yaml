name: cut_hubs
title: Cut hubs
_target_: my_attack.CutHubs
rate: 0.1
