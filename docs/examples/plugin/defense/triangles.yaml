name: triangles
_target_: my_defense.Triangles
min_shared: 1
