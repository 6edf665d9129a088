defaults:
  - submitit_slurm

partition: null
account: null
gpus_per_node: null  # 1 to train on a GPU
cpus_per_task: 2
mem_gb: null           # each job asks for what its cells need, and at least 3
timeout_min: 240
array_parallelism: 64  # jobs that run at once
max_num_timeout: 20    # requeues after a time-out; each goes on from the saved progress
signal_delay_s: 30     # comes off the time limit
