# Appendix G's claim that LFR also defends link prediction and graph classification.
name: appendix_g
grids:
  - &links
    problem: link
    dataset: cora
    split_seed: 0,1,2
    backbone: gcn,sgc,jknet,gcnii,graph_unet
    attack: none,random,pgd
    attack.mode: evasion
    attack.epochs: 40
    defense: none,lfr
    defense.d: 20
  - &graphs
    <<: *links
    problem: graph
    dataset: mutag,proteins
    attack: none,pgd
    backbone.hidden: 32
