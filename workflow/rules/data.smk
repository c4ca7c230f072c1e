# From the data's files to each step's images and visible boxes. Local rules take seconds, or need the network.

stage = plan.stage("scenes")


rule scenes:
    """Generate the demo's images."""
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


stage = plan.stage("download")


rule download:
    """Download a public data set."""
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


stage = plan.stage("ingest")


rule ingest:
    """Read a data set into tables, and decode every image."""
    input:
        source=stage.input("source"),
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


stage = plan.stage("signatures")


rule signatures:
    """Take a hash and a thumbnail of each image, to find copies of a picture."""
    input:
        images=stage.input("images"),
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


stage = plan.stage("hold-out")


rule hold_out:
    """Set validation images aside, where the config names none."""
    input:
        data=stage.input("data"),
        earlier=stage.input("earlier"),
        signatures=stage.input("signatures"),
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


stage = plan.stage("unseen")


rule unseen:
    """Take out of the held-out images what a model has trained on."""
    input:
        val=stage.input("val"),
        trained=stage.input("trained"),
        earlier=stage.input("earlier"),
        signatures=stage.input("signatures"),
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


stage = plan.stage("split")


rule split:
    """Write one step's images and visible boxes. No rule that leads to a model gets any other box."""
    input:
        data=stage.input("data"),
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


stage = plan.stage("negatives")


rule negatives:
    """List the images that have no object."""
    input:
        data=stage.input("data"),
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


stage = plan.stage("unlabelled")


rule unlabelled:
    """Read a folder of images that have no labels."""
    input:
        held=stage.input("held"),
        signatures=stage.input("signatures"),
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


stage = plan.stage("sample")


rule sample:
    """Choose some of an earlier step's images."""
    input:
        step=stage.input("step"),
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


stage = plan.stage("merge")


rule merge:
    """Join a step with old or unlabelled images."""
    input:
        folders=stage.input("folders"),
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
