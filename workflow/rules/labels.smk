# Pseudo-labels, as in PseDet: from the old models' boxes to the labels that a student trains on.

stage = plan.stage("label")


rule label:
    """Spatial enhancement: run one old model on several views of each image, and fuse its boxes."""
    input:
        model=stage.input("model"),
        images=stage.input("images"),
        skip=stage.input("skip"),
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


stage = plan.stage("pool")


rule pool:
    """Temporal enhancement: take each class's boxes from the model that first learned it."""
    input:
        dumps=stage.input("dumps"),
        images=stage.input("images"),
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


stage = plan.stage("fit-thresholds")


rule fit_thresholds:
    """Fit a score threshold for each class."""
    input:
        candidates=stage.input("candidates"),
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


stage = plan.stage("union")


rule union:
    """Join the real boxes and the candidates that pass, with their calibrated quality."""
    input:
        annotations=stage.input("annotations"),
        candidates=stage.input("candidates"),
        thresholds=stage.input("thresholds"),
        labelled=stage.input("labelled"),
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
