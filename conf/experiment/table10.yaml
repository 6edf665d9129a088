# Seconds to get the low-frequency components. Run it on an idle machine.
name: table10
grids:
  - dataset: cora,citeseer,pubmed,coauthor_cs,amazon_photo
    measure: spectrum_time
    defense: lfr
    defense.d: 5
    seed: range(5)
