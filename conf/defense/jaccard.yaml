name: jaccard
_target_: lfr.defenses.Jaccard
threshold: ${protocol.threshold}  # a similarity, or auto
