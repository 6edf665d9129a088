# The paper's tables, figures and claims, and the project's tables about them.
# A `where` selects rows by their names and settings; null takes any value.

datasets: &datasets [cora, citeseer, pubmed, coauthor_cs, amazon_photo]
backbones: &backbones [gcn, jknet, sgc, graph_unet, gcnii]
# These have their lines, so a table that lacks one does not gain it from a stray row.
placed: [*datasets, *backbones, [wisconsin, chameleon, mlp]]
# The paper's threat. A table says what the budgets of any other mean.
usual_threat: edges
# The settings that state a budget, besides its level and its local budget.
budget_settings: [attack.edges]
# The features-only baseline, which a model for new nodes has to beat. It reads none of their edges.
floor: &floor {defense: taught_features}
# A label names the settings that differ from the shipped ones. Where no YAML file ships one, as
# for a plug-in's mode or a search, it names those that differ from the paper's protocol.
unsaid:
  attack.mode: poisoning
  backbone.tuning.trials: null
  backbone.tuning.attacked: false
  defense.tuning.trials: null
  defense.tuning.attacked: false
  defense.tuning.targets: first
# A variant that departs in these is an approximation of one that does not, and may stand in for it.
approximate: [attack.grouped, defense.basis, defense.shrinkage, defense.stride]
# The settings that make a method the one that the paper means.
published:
  attack.mode: poisoning
  defense.band: low
  defense.basis: eigen
  defense.filter: learned
  defense.predict: main
  defense.training: alternating
  protocol.adjacency: normalized
# The paper's protocol has one split, and this many runs, but one under these attacks.
runs: 5
single_run: [nettack_one]
# The experiments that make a table or a figure, besides its namesake.
made_by:
  table_01: [table1, reference]
  table_02: [table2, reference]
  table_03: [table3, reference]
  table_04: [table4, reference]
  table_05: [table5]
  table_06: [table6]
  table_07: [table7]
  table_08: [table8, reference]
  table_09: [table9, reference]
  table_10: [table10]
  table_11: [table11, reference]
  theory: [figure1]
  figure_1: [figure1]
  figure_6: [figure6]
  figure_7: [figure7]
  response: [inductive, leaderboard]

# A column is a `where`, with these options:
#   value, digits  the field that it shows, if not the accuracy to three places
#   tuned          a setting whose chosen values the note and the CSV give
#   control        it is in many experiments, so its rows add no line
#   over           the column that its gain is measured from
# `printed` has the appendix's figures by line, each with its ± if it has one.
tables:
  table_01: &attacked
    number: 1
    caption: Accuracy under Nettack-One
    note: No attack is scored on all test nodes, and the rest on the targets. The layout is inferred.
    lines: &lines {dataset: *datasets, backbone: *backbones, protocol: [paper]}
    where: {attack: nettack_one}
    columns: &defenses
      No attack: {attack: none, defense: none, control: true}
      Undefended: {defense: none}
      Jaccard: {defense: jaccard, tuned: threshold}
      SVD: {defense: svd}
      GNNGuard: {defense: gnnguard}
      Pro-GNN: {defense: prognn}
      LFR: {defense: lfr}
  table_02:
    <<: *attacked
    number: 2
    caption: Accuracy under Nettack-Multi
    where: {attack: nettack_multi}
  table_03:
    <<: *attacked
    number: 3
    caption: Accuracy under Mettack
    note: &inferred The layout is inferred.
    where: {attack: mettack}
    columns: {<<: *defenses, Jaccard: {defense: jaccard}}
  table_04:
    number: 4
    caption: Clean accuracy
    lines: *lines
    where: {attack: none}
    columns: {Undefended: {defense: none, control: true}, LFR: {defense: lfr}}
  table_05: &ablation
    number: 5
    caption: Accuracy of LFR under Mettack at d = 25, by band and filter
    note: *inferred
    lines: {dataset: [cora, citeseer], backbone: [gcn], protocol: [paper]}
    where: {attack: mettack, defense: lfr, defense.d: 25}
    columns:
      low, learned: {}
      low, fixed: {defense.filter: fixed}
      high, learned: {defense.band: high}
      high, fixed: {defense.band: high, defense.filter: fixed}
      random, learned: {defense.band: random}
      random, fixed: {defense.band: random, defense.filter: fixed}
      all, learned: {defense.band: all}
      all, fixed: {defense.band: all, defense.filter: fixed}
  table_06:
    <<: *ablation
    number: 6
    caption: Alternating against joint training under Mettack at d = 25
    columns:
      "alternating: accuracy": {}
      "alternating: seconds": {value: training_seconds, digits: 1}
      "joint: accuracy": {defense.training: joint}
      "joint: seconds": {defense.training: joint, value: training_seconds, digits: 1}
  table_07:
    number: 7
    caption: Dataset statistics
    note: >-
      Edges are undirected, without loops or repeats; for the citation graphs the paper counts
      citations. Density is 2E / N(N - 1); the paper's follows no one formula.
    lines: {dataset: *datasets}
    where: {measure: statistics}
    agreement: digits
    columns:
      Nodes: {value: nodes, digits: 0}
      Edges: {value: edges, digits: 0}
      Classes: {value: classes, digits: 0}
      Features: {value: features, digits: 0}
      Density: {value: density, digits: 4}
    printed:
      cora: [2708, 5429, 7, 1433, 0.0004]
      citeseer: [3327, 4732, 6, 3703, 0.0004]
      pubmed: [19717, 44338, 3, 500, 0.0001]
      coauthor_cs: [18333, 81894, 15, 6805, 0.0001]
      amazon_photo: [7487, 119043, 8, 745, 0.0011]
  table_08:
    number: 8
    caption: p-value of a t-test on clean accuracy, with and without LFR
    note: >-
      Student's two-sided test between the runs of Table 4, averaged over the backbones.
      Below 0.05 the test finds a difference. Our conclusion is the same as the paper's, or opposite.
    lines: {dataset: *datasets, protocol: [paper]}
    tests: table_04
    agreement: test
    columns: {p-value: {}}
    printed: {cora: [0.610], citeseer: [0.198], pubmed: [0.313], coauthor_cs: [0.005], amazon_photo: [0.190]}
  table_09:
    number: 9
    caption: Accuracy with and without shared weights, under Mettack
    note: The paper's NoShare figure on Amazon Photo repeats its LFR figure on Citeseer, and may be a misprint.
    lines: {dataset: [cora, citeseer, amazon_photo], backbone: [gcn], protocol: [paper]}
    where: {attack: mettack}
    columns:
      Undefended: {defense: none}
      LFR-NoShare: {defense: lfr_noshare, over: Undefended}
      LFR: {defense: lfr, over: Undefended}
    printed:
      cora gcn: [[0.771, 0.010], [0.778, 0.012], [0.791, 0.012]]
      citeseer gcn: [[0.654, 0.012], [0.663, 0.012], [0.670, 0.015]]
      amazon_photo gcn: [[0.824, 0.012], [0.670, 0.015], [0.843, 0.015]]
  table_10:
    number: 10
    caption: Seconds to get the low-frequency components
    note: Uncached runs. The paper states no d and used other hardware, so its seconds neither agree nor differ.
    lines: {dataset: *datasets}
    where: {measure: spectrum_time}
    columns: {Seconds: {value: spectrum_seconds}}
    printed: {cora: [2.351], citeseer: [3.764], pubmed: [480.583], coauthor_cs: [426.237], amazon_photo: [55.003]}
  table_11:
    number: 11
    caption: Accuracy on heterophilous graphs, clean and under Mettack
    lines: {dataset: [wisconsin, chameleon], backbone: [gcn, jknet], protocol: [paper]}
    columns:
      Undefended, clean: {attack: none, defense: none, control: true}
      Undefended, attacked: {attack: mettack, defense: none}
      GNNGuard, clean: {attack: none, defense: gnnguard, over: "Undefended, clean"}
      GNNGuard, attacked: {attack: mettack, defense: gnnguard, over: "Undefended, attacked"}
      LFR, clean: {attack: none, defense: lfr, over: "Undefended, clean"}
      LFR, attacked: {attack: mettack, defense: lfr, over: "Undefended, attacked"}
    printed:
      wisconsin gcn: [[0.478, 0.013], [0.434, 0.067], [0.487, 0.016], [0.461, 0.063], [0.526, 0.019], [0.480, 0.033]]
      wisconsin jknet: [[0.488, 0.014], [0.433, 0.023], [0.509, 0.022], [0.469, 0.031], [0.523, 0.058], [0.483, 0.025]]
      chameleon gcn: [[0.496, 0.014], [0.395, 0.012], [0.488, 0.011], [0.472, 0.010], [0.516, 0.032], [0.446, 0.021]]
      chameleon jknet: [[0.494, 0.013], [0.386, 0.027], [0.461, 0.012], [0.441, 0.021], [0.553, 0.039], [0.465, 0.026]]
  theory:
    caption: The theory under attack
    note: >-
      The first two columns are shares of eigenvectors that meet the proofs' assumption, up to
      sign. The next two are shares of pairs of a low and a high frequency. The changes are means
      over eigenvalues, from exact recomputation.
    lines: {dataset: [cora], attack: [nettack_one, nettack_multi, mettack]}
    where: {measure: spectrum_shift}
    columns:
      Non-negative everywhere: {value: assumption_everywhere}
      Non-negative at the flips: {value: assumption_at_flips}
      In the robust interval: {value: in_interval}
      Low moves less: {value: moves_less}
      Absolute change, low: {value: absolute_low, digits: 6}
      Absolute change, high: {value: absolute_high, digits: 6}
      Relative change, low: {value: relative_low, digits: 5}
      Relative change, high: {value: relative_high, digits: 5}
  lfr_screen:
    caption: Accuracy of lfr_screen, this project's own defense, if the attacker does not know of it
    lines:
      dataset: [cora, citeseer, pubmed, coauthor_cs, amazon_photo, wisconsin, chameleon]
      backbone: [gcn]
      protocol: [paper]
    columns:
      "Clean: GCN": {attack: none, defense: none, control: true}
      "Clean: screened": {attack: none, defense: lfr_screen}
      "Nettack-One: GCN": {attack: nettack_one, defense: none, control: true}
      "Nettack-One: screened": {attack: nettack_one, defense: lfr_screen}
      "Nettack-Multi: GCN": {attack: nettack_multi, defense: none, control: true}
      "Nettack-Multi: screened": {attack: nettack_multi, defense: lfr_screen}
      "Mettack: GCN": {attack: mettack, defense: none, control: true}
      "Mettack: screened": {attack: mettack, defense: lfr_screen}

controls:
  caption: Where the gain comes from
  note: >-
    Accuracy on the targets of three splits, under poisoning of the edges. A gain is paired with
      GCN under the same protocol and start. The protocols pick different targets.
  datasets: [cora, citeseer]
  attacks: [nettack_one, nettack_multi]
  backbone: gcn
  splits: 3
  models:
    GCN: {protocol: paper, defense: none}
    LFR: {protocol: paper, defense: lfr}
    GCN, warm start: &warm {protocol: released, defense: none, protocol.warm_start: true}
    GCN on raw A, warm start: {<<: *warm, protocol.adjacency: raw}
    LFR on raw A, warm start: {<<: *warm, defense: lfr}
    GCN, fresh start: &fresh {protocol: released, defense: none, protocol.warm_start: false}
    GCN on raw A, fresh start: {<<: *fresh, protocol.adjacency: raw}
    LFR on raw A, fresh start: {<<: *fresh, defense: lfr}

# Each variant that `where` selects has a line. A column is the variant with these changes, and a
# gain is the paired difference of two columns.
pairs:
  appendix_g:
    caption: "Appendix G: LFR on links and on whole graphs"
    note: Mean ± standard deviation over the runs, and LFR's paired gain.
    kinds: [[graph, accuracy], [link, roc_auc]]
    where: {defense: lfr}
    columns: {Undefended: {defense: none}, LFR: {}}
    gains: {Gain: [LFR, Undefended]}
  polynomial:
    caption: "LFR's two forms: {metric}"
    note: The polynomial is this project's own. The difference is paired.
    where: {defense: lfr, defense.basis: polynomial}
    columns: {Eigenvectors: {defense.basis: eigen, defense.order: null}, Polynomial: {}}
    gains: {Difference: [Polynomial, Eigenvectors]}
  channels:
    caption: "LFR's channels: {metric}"
    note: >-
      Each channel predicts alone, or both together. All figures of a line are from the same splits
      and seeds. A gain is paired with the undefended backbone.
    where: &low {defense: lfr, defense.predict: low}
    same_runs: true
    columns:
      Undefended: {defense: none}
      Main: {defense.predict: main}
      Low: {}
      Both: {defense.predict: both}
    gains: {"Main: gain": [Main, Undefended], "Low: gain": [Low, Undefended]}

# A leaderboard that lists its `modes` is about the usual threat alone, and shows its RAUC.
leaderboards:
  leaderboard:
    problem: node
    caption: Leaderboard
    figure: Each model's worst case under the suite. Bars are one standard deviation.
    note: >-
      The lowest {metric} over the suite's attacks on the edges and all smaller budgets; the mean
      and the standard deviation over splits. RAUC is the mean share of the features-only
      baseline's errors that is avoided over budgets from 0 to 15 %. The CSV names each cell's worst
      attack, and gives the clean {metric} on its splits.
    modes: [evasion, poisoning]
    floor: {backbone: mlp, defense: none}
    rauc_up_to: 0.15
  inductive:
    problem: inductive
    caption: Leaderboard for new nodes
    figure: Each model's worst case on new nodes, by threat. Bars are one standard deviation.
    note: >-
      The lowest {metric} over a suite's attacks and the smaller budgets of the same threat; the
      mean and the standard deviation over splits. The mode is evasion, unless a column names
      another. The CSV names each cell's worst attack, and gives its distance from the
      features-only baseline.
    names_whole_graphs: true
    floor: *floor
    rauc_up_to: 0.5

figures:
  figure_1:
    caption: "Figure 1: how far each eigenvalue moves; a mean over targets. The layout is inferred."
  figure_6:
    caption: "Figure 6: LFR by d. Bars are one standard error."
    where: &tuned {backbone: gcn, defense: lfr, protocol: paper}
    attacks: [nettack_one]
    setting: defense.d
    axis: d (% of frequencies)
  figure_7:
    caption: "Figure 7: LFR by α. Bars are one standard error."
    where: *tuned
    attacks: [none, nettack_one]
    setting: defense.alpha
    axis: α

response:
  caption: >-
    Each learned filter's gain by frequency, scaled to a largest size of 1 and signed to be
    positive at 0. Lines are means over splits, with one standard deviation around them.
  axis: eigenvalue of L
  defenses: [none, adversarial]
  bands: [0.05, 0.5]
  band: "LFR's band: the lowest {share}"

# A claim is that the gain over the defense `over` exceeds `bar`. With `then`, it is about the
# variants that differ from the selected ones in those settings, on the same runs.
claim: {datasets: *datasets, backbones: *backbones, where: {defense: lfr}, over: none, bar: 0}
claims:
  LFR beats its backbone under Nettack-One: {attacks: [nettack_one]}
  LFR beats its backbone under Nettack-Multi: {attacks: [nettack_multi]}
  LFR beats its backbone under Mettack: {attacks: [mettack]}
  LFR costs no clean accuracy (under one point): {attacks: [none], bar: -0.01}
  Sharing weights beats NoShare under Mettack: {attacks: [mettack], over: lfr_noshare}
  LFR helps under heterophily: {attacks: [none, mettack], datasets: [wisconsin, chameleon]}
  The low band is more robust: &channels {attacks: [nettack_one], where: *low, clean: true}
  Co-training hands that on: {<<: *channels, then: {defense.predict: main}}
  LFR beats its backbone under attack in link prediction: &links
    kind: [link, roc_auc]
    attacks: [random, pgd, grbcd]
    where: {defense: lfr, attack.mode: null}
  LFR beats its backbone under attack in graph classification:
    <<: *links
    kind: [graph, accuracy]
    datasets: [mutag, proteins]
