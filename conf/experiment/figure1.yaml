# How far each eigenvalue moves under each attack, and how often the theory applies.
name: figure1
grids:
  - dataset: cora
    measure: spectrum_shift
    attack: nettack_one,nettack_multi,mettack
