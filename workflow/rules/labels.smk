rule label:
    """Run an old model's test-time augmentation on one shard of images."""
    input:
        ancient(plan.needs),
    output:
        plan.marker("label"),
    log:
        plan.log("label"),
    threads: MODEL_THREADS
    resources:
        gpu=1,
        mem_mb=8000,
        runtime=240,
    params:
        command=plan.command,
        title=plan.title,
    message:
        MESSAGE
    shell:
        RUN


rule pool:
    """Take each old class from the model that first learned it."""
    input:
        ancient(plan.needs),
    output:
        plan.marker("pool"),
    log:
        plan.log("pool"),
    localrule: True
    resources:
        mem_mb=4000,
        runtime=10,
    params:
        command=plan.command,
        title=plan.title,
    message:
        MESSAGE
    shell:
        RUN


rule fit_thresholds:
    """Fit a score threshold for each class."""
    input:
        ancient(plan.needs),
    output:
        plan.marker("fit-thresholds"),
    log:
        plan.log("fit-thresholds"),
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


rule union:
    """Join the real boxes and the selected, calibrated candidates."""
    input:
        ancient(plan.needs),
    output:
        plan.marker("union"),
    log:
        plan.log("union"),
    localrule: True
    resources:
        mem_mb=4000,
        runtime=10,
    params:
        command=plan.command,
        title=plan.title,
    message:
        MESSAGE
    shell:
        RUN
