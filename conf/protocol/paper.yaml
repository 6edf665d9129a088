# As the paper describes it.
name: paper
_target_: lfr.core.protocol.Protocol
adjacency: normalized  # or raw: what the undefended backbone propagates with
lfr_adjacency: normalized  # the same for the main channel under LFR
warm_start: false  # carry the clean-graph model on from target to target
scored: best  # best (on validation) or last
decayed: all  # all or first_layer
lfr_init: backbone  # backbone or fan_out
target_pool: correct  # correct or homophilous

# Each defense's main setting. All are tuned, or none.
d: auto
threshold: auto
rank: auto
cut: auto
