# Tables 1-4, 9 and 11 and the verdicts, as the reference run holds them.
name: reference
tuning_targets: first
grids:
  # One seed of Tables 3 and 4 on the small graphs, and three splits for the verdicts.
  - dataset: &small cora,citeseer
    backbone: &backbones sgc,gcn,jknet,gcnii,graph_unet
    attack: mettack
    defense: &defenses none,jaccard,gnnguard,svd,lfr
  - dataset: wisconsin,chameleon
    backbone: gcn,jknet
    attack: none,mettack
    defense: none,gnnguard,lfr
    seed: range(5)
  - dataset: cora,citeseer,wisconsin,chameleon
    split_seed: 0,1,2
    attack: none,mettack
    defense: none,lfr
  - dataset: *small
    split_seed: 0,1,2
    attack: mettack
    defense: lfr_noshare
  - dataset: *small
    split_seed: 0,1,2
    backbone: *backbones
    attack: none,mettack
    defense: none,lfr

  # One seed of Tables 3 and 4 on the large graphs.
  - dataset: &large amazon_photo,pubmed,coauthor_cs
    backbone: *backbones
    attack: none,mettack
    defense: none,lfr
    defense.d: 5
  - dataset: *large
    backbone: *backbones
    attack: mettack
    defense: jaccard,gnnguard,svd

  # What a cell of Pro-GNN would cost.
  - dataset: cora,citeseer,amazon_photo,coauthor_cs,pubmed
    measure: epoch_time
    defense: prognn

  # Tables 1 and 2 on the small graphs, and the other seeds of their Tables 3 and 4.
  - dataset: *small
    backbone: *backbones
    attack: &nettack nettack_one,nettack_multi
    defense: *defenses
  - dataset: *small
    backbone: *backbones
    attack: mettack
    defense: *defenses
    seed: range(5)
  - dataset: *small
    backbone: *backbones
    attack: none
    defense: none,lfr
    seed: range(5)

  # The other splits under Nettack.
  - backbone: *backbones
    dataset: *small
    split_seed: 1,2
    attack: *nettack
    defense: none,lfr

  # Tables 1 and 2 on the large graphs, and between them the other splits under Mettack.
  - backbone: sgc,gcn
    defense: none,lfr
    defense.d: 5
    dataset: *large
    attack: *nettack
  - dataset: pubmed,amazon_photo,coauthor_cs
    split_seed: 1,2
    attack: none,mettack
    defense: none,lfr
    defense.d: 5
  - dataset: amazon_photo
    split_seed: 0,1,2
    attack: mettack
    defense: lfr_noshare
    defense.d: 5
  - backbone: *backbones
    defense: *defenses
    defense.d: 5
    dataset: *large
    attack: *nettack

  # The other seeds of Tables 3 and 4 on the large graphs.
  - seed: range(5)
    dataset: *large
    backbone: *backbones
    attack: none
    defense: none,lfr
    defense.d: 5
  - seed: range(5)
    dataset: *large
    backbone: *backbones
    attack: mettack
    defense: *defenses
    defense.d: 5

  # The other seeds of Table 2 on the small graphs.
  - seed: range(5)
    dataset: *small
    backbone: *backbones
    attack: nettack_multi
    defense: *defenses
