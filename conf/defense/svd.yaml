name: svd
title: SVD
colour: "#E69F00"
citation: Entezari et al., 2020
_target_: lfr.defenses.SVD
rank: ${protocol.rank}  # a number, or auto
