# The floor: it ignores the edges.
name: features_only
title: Features only
_target_: lfr.defenses.FeaturesOnly
