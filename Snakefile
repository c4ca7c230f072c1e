# snakemake --cores all [--configfile my.yaml]

# Only when the user gives no file: Snakemake would merge theirs over this one.
if not workflow.configfiles:

    configfile: f"{workflow.basedir}/config.yaml"


include: "workflow/pipeline.smk"


rule all:
    input:
        plan.view_marker,
