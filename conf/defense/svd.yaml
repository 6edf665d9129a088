name: svd
_target_: lfr.defenses.SVD
rank: ${protocol.rank}  # a number, or auto
