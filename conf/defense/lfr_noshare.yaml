defaults:
  - lfr
  - _self_

name: lfr_noshare
share: false
