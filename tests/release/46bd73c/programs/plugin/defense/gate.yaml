name: gate
title: Gate
_target_: my_weighting.Gate
sharpness: auto
