app_name: lfr
header: ""
footer: ""
template: |
  lfr attacks a graph, trains models with and without defenses, and writes the comparison.

  Usage: lfr [key=value ...]        In a clone, `python run.py` is the same command.

  Common commands:
    lfr attack=mettack defense=none,jaccard              compare two models on a small graph
    lfr dataset=cora attack=suite defense=none,jaccard   find their worst cases on Cora
    lfr dataset=files dataset.path=FOLDER attack=pgd     use your own graph
    lfr --config-dir FOLDER defense=none,mine            add your own method
    lfr experiment=table3 task=status                    estimate the time of the paper's Table 3
    lfr experiment=table3 dataset=cora backbone=gcn      run part of it
    lfr experiment=table3 hydra/launcher=slurm           run all of it on a cluster
    lfr task=check                                       check this machine

  Commas run every combination. The results are in outputs/report.html and outputs/results.csv.
  Repeat a command, and it runs only what is missing.

  Common keys:
    attack.rate=0.1        the budget, as a fraction of the edges
    attack.mode=evasion    attack the trained model; poisoning trains on the attacked graph
    backbone.lr=auto       choose any setting on the validation nodes
    split_seed=0,1,2       other splits, each attacked afresh; seed= repeats only the training
    export=true            also write each cell's predictions and attacked graph
    paths.out=outputs      where the results go
    device=auto            or cpu, cuda, cuda:N
    task=run               or status, report, clear, check, first_run
    hydra/launcher=basic   or joblib, slurm

  Choices:
  $APP_CONFIG_GROUPS

  `lfr --cfg job defense=lfr` prints all settings of any choices, and --hydra-help the other flags.
  The manual starts at docs/tutorial.md.
