# The rules that make models. Those with threads lease their GPUs, if the machine has any.

stage = plan.stage("fetch-weights")


rule fetch_weights:
    """Download a backbone's first weights."""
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


stage = plan.stage("adopt")


rule adopt:
    """Take the config's `start` as the model of step 0."""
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


stage = plan.stage("train")


rule train:
    """Train the base model or a joint model from ImageNet, or a student from the previous model."""
    input:
        labels=stage.input("labels"),
        imagenet=stage.input("imagenet"),
        previous=stage.input("previous"),
        negatives=stage.input("negatives"),
        intermediate=stage.input("intermediate"),
        teacher_targets=stage.input("teacher_targets"),
        checked=stage.checked_data,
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


stage = plan.stage("train-responses")


rule train_responses:
    """Train a student of ERD or LwF, which keeps the previous model's outputs for the old classes."""
    input:
        labels=stage.input("labels"),
        previous=stage.input("previous"),
        negatives=stage.input("negatives"),
        checked=stage.checked_data,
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


# FaCHD: two teachers before the student's training, and prototypes after it.

stage = plan.stage("train-intermediate")


rule train_intermediate:
    """Train a model of the step's new classes alone."""
    input:
        labels=stage.input("labels"),
        imagenet=stage.input("imagenet"),
        previous=stage.input("previous"),
        negatives=stage.input("negatives"),
        checked=stage.checked_data,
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


stage = plan.stage("teacher-targets")


rule teacher_targets:
    """Cache what both teachers say of the old model's proposals."""
    input:
        previous=stage.input("previous"),
        intermediate=stage.input("intermediate"),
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


stage = plan.stage("prototypes")


rule prototypes:
    """Find the prototypes of the classes that a model has just learned."""
    input:
        model=stage.input("model"),
        labels=stage.input("labels"),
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


stage = plan.stage("drift")


rule drift:
    """Move the old prototypes by the drift of features from the previous model to its student."""
    input:
        previous=stage.input("previous"),
        model=stage.input("model"),
        labels=stage.input("labels"),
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


stage = plan.stage("replay")


rule replay:
    """Retrain the student's classifier on the old and the new prototypes."""
    input:
        model=stage.input("model"),
        new=stage.input("new"),
        old=stage.input("old"),
    output:
        stage.marker,
    log:
        stage.log,
    resources:
        **stage.resources,
    params:
        **stage.params,
    message:
        MESSAGE
    shell:
        RUN


# `best`: the old model stays frozen, and gets a branch.

stage = plan.stage("add-backbone")


rule add_backbone:
    """Give the branches a backbone of their own, where they can't share the base model's."""
    input:
        model=stage.input("model"),
        imagenet=stage.input("imagenet"),
    output:
        stage.marker,
    log:
        stage.log,
    resources:
        **stage.resources,
    params:
        **stage.params,
    message:
        MESSAGE
    shell:
        RUN


stage = plan.stage("class-statistics")


rule class_statistics:
    """Measure what the old classes look like to the backbone."""
    input:
        model=stage.input("model"),
        labels=stage.input("labels"),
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


stage = plan.stage("train-branch")


rule train_branch:
    """Train a small detector of the step's classes on the frozen backbone."""
    input:
        labels=stage.input("labels"),
        previous=stage.input("previous"),
        negatives=stage.input("negatives"),
        checked=stage.checked_data,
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


stage = plan.stage("join")


rule join:
    """Add that detector to the previous model, with a gate and an arbiter."""
    input:
        previous=stage.input("previous"),
        added=stage.input("added"),
        candidates=stage.input("candidates"),
        labels=stage.input("labels"),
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
