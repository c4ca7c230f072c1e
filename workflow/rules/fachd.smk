rule train_intermediate:
    """Train the second teacher on one step's classes alone."""
    input:
        ancient(plan.needs),
    output:
        plan.marker("train-intermediate"),
    log:
        plan.log("train-intermediate"),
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


rule teacher_targets:
    """Cache the old model's proposals and both teachers' probabilities."""
    input:
        ancient(plan.needs),
    output:
        plan.marker("teacher-targets"),
    log:
        plan.log("teacher-targets"),
    threads: MODEL_THREADS
    resources:
        gpu=1,
        mem_mb=8000,
        runtime=480,
    params:
        command=plan.command,
        title=plan.title,
    message:
        MESSAGE
    shell:
        RUN


rule prototypes:
    """Find the prototypes of a step's new classes."""
    input:
        ancient(plan.needs),
    output:
        plan.marker("prototypes"),
    log:
        plan.log("prototypes"),
    threads: MODEL_THREADS
    resources:
        gpu=1,
        mem_mb=16000,
        runtime=240,
    params:
        command=plan.command,
        title=plan.title,
    message:
        MESSAGE
    shell:
        RUN


rule drift:
    """Move the old prototypes as the features have moved."""
    input:
        ancient(plan.needs),
    output:
        plan.marker("drift"),
    log:
        plan.log("drift"),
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


rule replay:
    """Retrain the classifier on the prototypes, and store them with the model."""
    input:
        ancient(plan.needs),
    output:
        plan.marker("replay"),
    log:
        plan.log("replay"),
    resources:
        mem_mb=4000,
        runtime=30,
    params:
        command=plan.command,
        title=plan.title,
    message:
        MESSAGE
    shell:
        RUN
