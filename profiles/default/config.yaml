# Snakemake reads this on every run, under a cluster profile too, so it must set no resource limit.

# An artifact's digest decides whether it is current. Snakemake need only look for missing markers.
rerun-triggers: [mtime]
rerun-incomplete: true
