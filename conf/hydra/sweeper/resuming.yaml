_target_: hydra_plugins.lfr_sweeper.ResumingSweeper
params: {}
