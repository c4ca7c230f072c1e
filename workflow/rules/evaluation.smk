rule predict:
    """Detect objects in the held-out images."""
    input:
        ancient(plan.needs),
    output:
        plan.marker("predict"),
    log:
        plan.log("predict"),
    threads: MODEL_THREADS
    resources:
        gpu=1,
        mem_mb=8000,
        runtime=120,
    params:
        command=plan.command,
        title=plan.title,
    message:
        MESSAGE
    shell:
        RUN


rule evaluate:
    """Score one model's detections, class by class."""
    input:
        ancient(plan.needs),
    output:
        plan.marker("evaluate"),
    log:
        plan.log("evaluate"),
    localrule: True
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


rule publish:
    """Collect the metrics, and link the store's files under readable names."""
    input:
        ancient(plan.markers),
    output:
        plan.view_marker,
    log:
        plan.manifest_file.with_name("log.txt"),
    localrule: True
    resources:
        mem_mb=2000,
        runtime=10,
    params:
        command=plan.publish_command,
    shell:
        RUN
