# Published test accuracies in percent, by benchmark, dataset and level.
# From Table 2 of Jin et al. (2020), read in a third party's transcription. Their Nettack results
# are a plot.
attack: published
models:  # backbone and defense
  - [gcn, none]
  - [gat, none]
  - [robust_gcn, none]
  - [gcn, jaccard]
  - [gcn, svd]
  - [gcn, prognn]
metattack:
  cora:
    0:    [83.50, 83.97, 83.09, 82.05, 80.63, 82.98]
    0.05: [76.55, 80.44, 77.42, 79.13, 78.39, 82.27]
    0.1:  [70.39, 75.61, 72.22, 75.16, 71.47, 79.03]
    0.15: [65.10, 69.78, 66.82, 71.03, 66.69, 76.40]
    0.2:  [59.56, 59.94, 59.27, 65.71, 58.94, 73.32]
    0.25: [47.53, 54.78, 50.51, 60.82, 52.06, 69.72]
  citeseer:
    0:    [71.96, 73.26, 71.20, 72.10, 70.65, 73.28]
    0.1:  [67.55, 70.63, 67.71, 69.54, 68.87, 72.51]
    0.25: [56.94, 61.85, 55.35, 59.89, 57.18, 68.95]
nettack: {}
