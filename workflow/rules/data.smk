rule scenes:
    """Generate images of shapes."""
    input:
        ancient(plan.needs),
    output:
        plan.marker("scenes"),
    log:
        plan.log("scenes"),
    localrule: True
    resources:
        mem_mb=1000,
        runtime=30,
    params:
        command=plan.command,
        title=plan.title,
    message:
        MESSAGE
    shell:
        RUN


rule ingest:
    """Read a data set into Parquet, and check its images."""
    input:
        ancient(plan.needs),
    output:
        plan.marker("ingest"),
    log:
        plan.log("ingest"),
    resources:
        mem_mb=4000,
        runtime=120,
    params:
        command=plan.command,
        title=plan.title,
    message:
        MESSAGE
    shell:
        RUN


rule split:
    """Give a step its images and its visible boxes."""
    input:
        ancient(plan.needs),
    output:
        plan.marker("split"),
    log:
        plan.log("split"),
    localrule: True
    resources:
        mem_mb=2000,
        runtime=10,
    params:
        command=plan.command,
        title=plan.title,
    message:
        MESSAGE
    shell:
        RUN
