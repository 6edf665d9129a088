# Every defense and backbone under Nettack-One.
name: table1
tuning_targets: first
grids:
  - dataset: cora,citeseer,pubmed,coauthor_cs,amazon_photo
    backbone: gcn,jknet,sgc,graph_unet,gcnii
    attack: none
    defense: none
    seed: range(5)
  - dataset: cora,citeseer,pubmed,coauthor_cs,amazon_photo
    backbone: gcn,jknet,sgc,graph_unet,gcnii
    attack: nettack_one
    defense: none,jaccard,svd,gnnguard,prognn,lfr
    seed: 0
