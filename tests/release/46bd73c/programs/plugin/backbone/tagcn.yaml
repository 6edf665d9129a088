name: tagcn
title: TAGCN
_target_: my_backbone.TAGCN
reach: 2
