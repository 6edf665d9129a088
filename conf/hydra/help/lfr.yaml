app_name: lfr
header: ""
footer: ""
template: |
  lfr: attack a graph, train a defended GCN on it, and write the results as CSV.

  Usage: python run.py [flags] [key=value ...]    (installed: lfr [flags] [key=value ...])

  == Choices ==
  $APP_CONFIG_GROUPS
  hydra/launcher: basic, joblib, slurm
  task: run, status, report, clear, check

  == Examples ==
  python run.py task=check
  python run.py dataset=cora attack=mettack defense=lfr defense.d=25
  python run.py -m dataset=cora,citeseer attack=none,nettack_one defense=none,lfr seed=0,1,2
  python run.py experiment=table3 dataset=cora backbone=gcn
  python run.py experiment=table3 hydra/launcher=slurm hydra.launcher.partition=gpu
  python run.py experiment=table3 task=status
  python run.py dataset=files dataset.path=graph.npz attack=precomputed attack.path=poisoned.npz

  == Settings (a null in a group belongs to another of its choices) ==
  $CONFIG
  `python run.py --cfg job defense=lfr` shows the settings of any choice; --hydra-help the flags.
