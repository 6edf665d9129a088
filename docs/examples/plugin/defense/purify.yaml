name: purify
title: Purifier
_target_: my_purifier.Purifier
least: 0.3
