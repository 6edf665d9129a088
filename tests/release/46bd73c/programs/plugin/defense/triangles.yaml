name: triangles
title: Triangles
colour: "#332288"
citation: this example
_target_: my_defense.Triangles
min_shared: 1
