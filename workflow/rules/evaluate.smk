# Every model's detections on the held-out images, and their scores.

stage = plan.stage("predict")


rule predict:
    """Run a model on one shard of the images."""
    input:
        model=stage.input("model"),
        images=stage.input("images"),
    output:
        stage.marker,
    log:
        stage.log,
    threads: stage.threads
    resources:
        **stage.resources,
    params:
        **stage.params,
    message:
        MESSAGE
    shell:
        RUN


stage = plan.stage("gather")


rule gather:
    """Join the shards."""
    input:
        parts=stage.input("parts"),
    output:
        stage.marker,
    log:
        stage.log,
    retries: 0
    localrule: True
    resources:
        **stage.resources,
    params:
        **stage.params,
    message:
        MESSAGE
    shell:
        RUN


stage = plan.stage("evaluate")


rule evaluate:
    """Score each class."""
    input:
        detections=stage.input("detections"),
        truth=stage.input("truth"),
    output:
        stage.marker,
    log:
        stage.log,
    retries: 0
    localrule: True
    resources:
        **stage.resources,
    params:
        **stage.params,
    message:
        MESSAGE
    shell:
        RUN


stage = plan.stage("assess")


rule assess:
    """Tune a model's thresholds, and set it against the one before it."""
    input:
        before=stage.input("before"),
        after=stage.input("after"),
        truth=stage.input("truth"),
        previous=stage.input("previous"),
    output:
        stage.marker,
    log:
        stage.log,
    retries: 0
    localrule: True
    resources:
        **stage.resources,
    params:
        **stage.params,
    message:
        MESSAGE
    shell:
        RUN


stage = plan.stage("latency")


rule latency:
    """Time the last model beside the one before it."""
    input:
        before=stage.input("before"),
        after=stage.input("after"),
    output:
        stage.marker,
    log:
        stage.log,
    threads: stage.threads
    resources:
        **stage.resources,
    params:
        **stage.params,
    message:
        MESSAGE
    shell:
        RUN


stage = plan.stage("interference")


rule interference:
    """Count new classes' boxes on old images, and old classes' boxes on new objects."""
    input:
        before=stage.input("before"),
        after=stage.input("after"),
        truth=stage.input("truth"),
    output:
        stage.marker,
    log:
        stage.log,
    retries: 0
    localrule: True
    resources:
        **stage.resources,
    params:
        **stage.params,
    message:
        MESSAGE
    shell:
        RUN


stage = plan.stage("score-labels")


rule score_labels:
    """Score the pseudo-labels that the validation images would get."""
    input:
        candidates=stage.input("candidates"),
        truth=stage.input("truth"),
    output:
        stage.marker,
    log:
        stage.log,
    retries: 0
    localrule: True
    resources:
        **stage.resources,
    params:
        **stage.params,
    message:
        MESSAGE
    shell:
        RUN
