# Every defense and backbone under Nettack-Multi.
name: table2
tuning_targets: first
grids:
  - dataset: cora,citeseer,pubmed,coauthor_cs,amazon_photo
    backbone: gcn,jknet,sgc,graph_unet,gcnii
    attack: none
    defense: none
    seed: range(5)
  - dataset: cora,citeseer,pubmed,coauthor_cs,amazon_photo
    backbone: gcn,jknet,sgc,graph_unet,gcnii
    attack: nettack_multi
    defense: none,jaccard,svd,gnnguard,prognn,lfr
    seed: range(5)
