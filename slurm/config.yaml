# snakemake --profile slurm --configfile my.yaml

# Your site's settings go here. Without them, SLURM's defaults apply.
default-resources:
  tmpdir: system_tmpdir
  # slurm_partition: gpu
  # slurm_account: my_project
  # gpu_model: a100

# Each rule states its own GPUs, CPUs, memory and time. To change one:
# set-resources:
#   train: {runtime: 240, mem_mb: 32000}
#   ingest: {slurm_partition: cpu}

executor: slurm
jobs: 100
local-cores: 2  # For the table stages, which run where Snakemake does.
latency-wait: 60
keep-going: true

# A training that is cut off fails, and continues in its next attempt. Ten days of them, by default.
retries: 9
slurm-requeue: true
