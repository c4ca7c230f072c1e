rule fetch_weights:
    """Download ImageNet weights here, since compute nodes often have no network."""
    input:
        ancient(plan.needs),
    output:
        plan.marker("fetch-weights"),
    log:
        plan.log("fetch-weights"),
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


rule train:
    """Train a base model, a student or the joint model."""
    input:
        ancient(plan.needs),
    output:
        plan.marker("train"),
    log:
        plan.log("train"),
    threads: MODEL_THREADS
    resources:
        gpu=1,
        mem_mb=16000,
        runtime=2880,
    params:
        command=plan.command,
        title=plan.title,
    message:
        MESSAGE
    shell:
        RUN
