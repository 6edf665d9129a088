# Every defense and backbone under Mettack.
name: table3
grids:
  - dataset: cora,citeseer,pubmed,coauthor_cs,amazon_photo
    backbone: gcn,jknet,sgc,graph_unet,gcnii
    attack: none
    defense: none
    seed: range(5)
  - dataset: cora,citeseer,pubmed,coauthor_cs,amazon_photo
    backbone: gcn,jknet,sgc,graph_unet,gcnii
    attack: mettack
    defense: none,jaccard,svd,gnnguard,prognn,lfr
    seed: range(5)
