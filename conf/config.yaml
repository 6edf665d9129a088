defaults:
  - group_keys  # every key of every built-in choice, unset; see lfr/cli.py
  - _self_
  - problem: node
  - dataset: demo
  - backbone: gcn
  - attack: none
  - defense: none
  - protocol: paper
  - optional tuned: ${defense}_${dataset}
  - experiment: null
  - override hydra/sweeper: resuming
  - override hydra/help: lfr
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0        # the training repeat
split_seed: 0  # the split, and the attack made for it
measure: accuracy  # or statistics, spectrum_time, spectrum_shift, epoch_time, as in conf/experiment/

tuning:        # of the settings that are auto; see docs/tuning.md
  all: false       # make auto each setting that has a search space and that the command leaves alone
  trials: 20       # the trainings of each method's search
  attacked: false  # under evasion, score a trial on the attacked validation nodes
  targets: ${oc.select:experiment.tuning_targets,all}  # all or first: whose flips are tuned on

task: run      # run, status, report, clear, check or first_run
rerun: failed  # what runs again besides missing cells: failed, skipped, cells or all
preset: exact  # or fast: the approximations that save most on this device; see docs/reproduce.md
max_hours: 24  # a cell whose estimated time is longer is skipped; null for no limit
clear: [spectra]  # what task=clear deletes: any of spectra, attacks and progress

device: auto   # auto, cpu, cuda or cuda:N
threads: auto
stack: auto    # targets trained as one model: 1 on a CPU, as many as fit on a GPU
checkpoint_seconds: 60
export: auto   # keep predictions, flips, curves and the model; auto: the first two, for dataset=files
tensorboard: false  # export, and write the curves for TensorBoard

also:          # added to an experiment's grid, beside the choices that it has
  dataset: null
  backbone: null
  attack: null
  defense: null

table:         # tables/comparison; a factor is a group, or a setting such as attack.rate
  compare: defense    # or attack: the contestants, which are ranked and have gains
  rows: []            # the first factors down the side; all others that vary follow
  columns: null       # the factors across; null for the contestants
  baseline: none      # the contestant that gains are measured from
  settings: all       # or best: each method once, at its best settings on the validation nodes
  only: []            # such as [none,lfr]: show just these choices, in this order
  percent: false      # print 81.3 for 0.813, in every table
  stars: false        # mark gains with * for p < 0.05, ** for 0.01 and *** for 0.001
  caption: null       # in place of the metric's name
  label: comparison   # in LaTeX: tab:comparison and tab:comparison_gains

packing:       # for joblib and SLURM
  max_jobs: 1000  # at most the cluster's job-array cap
  cells_per_job: 1      # at least
  seconds_per_job: 120  # SLURM: short cells share a job, up to this estimated time
  cpu_partition: null   # SLURM: where jobs that need no GPU go, if not with the others

paths:
  out: outputs
  data: data
  mirror: ${oc.env:LFR_DATA_MIRROR,null}
  reference: null  # another output folder, whose rows and flips are reused

hydra:
  job:
    name: lfr
    chdir: false
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${paths.out}/logs/sweeps/${now:%Y-%m-%d_%H-%M-%S}
    subdir: ""
