name: no_hubs
_target_: pinned_defense.NoHubs
max_degree: 10
