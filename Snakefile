# snakemake --cores all [--configfile my.yaml]

import iodpipe

# Only when the user gives no file: Snakemake would merge theirs over this one.
if not workflow.configfiles and not workflow.remote_exec:

    configfile: f"{workflow.basedir}/config.yaml"


include: iodpipe.WORKFLOW


rule all:
    input:
        plan.targets,
