defaults:
  - lfr
  - _self_

name: lfr_noshare
title: LFR-NoShare
colour: "#882255"
citation: Chang et al., 2021
share: false
