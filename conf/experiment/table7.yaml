# Dataset statistics.
name: table7
grids:
  - dataset: cora,citeseer,pubmed,coauthor_cs,amazon_photo
    measure: statistics
