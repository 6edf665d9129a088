# The t-test on Table 4's runs.
name: table8
grids:
  - dataset: cora,citeseer,pubmed,coauthor_cs,amazon_photo
    backbone: gcn,jknet,sgc,graph_unet,gcnii
    attack: none
    defense: none,lfr
    seed: range(5)
