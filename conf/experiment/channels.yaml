# Which of LFR's two channels is robust. Each component of a graph uses up one of its lowest
# frequencies, and Citeseer has 438, so its d is larger.
name: channels
grids:
  - dataset: cora,amazon_photo
    split_seed: 0,1,2
    attack: none,nettack_one
    attack.grouped: true
    defense: none,lfr
    defense.d: 5
    defense.predict: main,low,both
  - dataset: citeseer
    split_seed: 0,1,2
    attack: none,nettack_one
    attack.grouped: true
    defense: none,lfr
    defense.d: 20
    defense.predict: main,low,both
