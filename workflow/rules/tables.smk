# The stages that need no GPU. Most take seconds or need the network, so they run where Snakemake does.

# stage: (memory in MB, minutes, whether it is local)
CPU_STAGES = {
    "scenes": (1000, 30, True),
    "download": (4000, 1440, True),
    "fetch-weights": (1000, 30, True),
    "adopt": (4000, 10, True),
    "ingest": (4000, 120, False),  # It decodes every image.
    "hold-out": (2000, 10, True),
    "split": (2000, 10, True),
    "negatives": (2000, 10, True),
    "unlabelled": (4000, 120, False),
    "sample": (2000, 10, True),
    "merge": (2000, 10, True),
    "pool": (4000, 10, True),
    "fit-thresholds": (2000, 10, True),
    "union": (4000, 10, True),
    "replay": (8000, 30, False),
    "gather": (2000, 10, True),
    "evaluate": (4000, 30, True),
    "agree": (4000, 30, True),
    "interference": (4000, 30, True),
    "score-labels": (4000, 30, True),
}

for stage, (memory, minutes, local) in CPU_STAGES.items():

    rule:
        name:
            stage.replace("-", "_")
        input:
            plan.needs,
            ancient(plan.used),
        output:
            plan.marker(stage),
        log:
            plan.log(stage),
        retries: 0 if local else None
        localrule: local
        resources:
            mem_mb=memory,
            runtime=minutes,
        params:
            program=plan.program,
            arguments=plan.arguments,
            title=plan.title,
        message:
            MESSAGE
        shell:
            RUN
