# Clean accuracy with and without LFR.
name: table4
grids:
  - dataset: cora,citeseer,pubmed,coauthor_cs,amazon_photo
    backbone: gcn,jknet,sgc,graph_unet,gcnii
    attack: none
    defense: none,lfr
    seed: range(5)
