# As the authors' script runs it.
name: released
_target_: lfr.core.protocol.Protocol
adjacency: normalized  # or raw: what the undefended backbone propagates with
lfr_adjacency: ${dataset.released_adjacency}  # the same for the main channel under LFR
warm_start: true  # carry the clean-graph model on from target to target
scored: last  # best (on validation) or last
decayed: first_layer  # all or first_layer
lfr_init: fan_out  # backbone or fan_out
target_pool: homophilous  # correct or homophilous

# Each defense's main setting. All are tuned, or none.
d: 50
threshold: 0.01
rank: 50
cut: 0.1
