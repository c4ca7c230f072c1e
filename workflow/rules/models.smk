# The stages that run a model. Each leases its GPUs, if the machine has any.

# stage: (memory in MB for each GPU, minutes). A training that needs longer continues in its next attempt.
MODEL_STAGES = {
    "train": (16000, 1440),
    "train-intermediate": (16000, 1440),
    "train-branch": (16000, 1440),
    "label": (12000, 240),
    "teacher-targets": (12000, 240),
    "prototypes": (16000, 240),
    "drift": (16000, 240),
    "class-statistics": (12000, 120),
    "join": (12000, 120),
    "predict": (12000, 120),
}

for stage, (memory, minutes) in MODEL_STAGES.items():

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
        threads: plan.threads
        resources:
            gpu=plan.gpus,
            mem_mb=lambda wildcards, memory=memory: memory * plan.gpus(wildcards),
            runtime=minutes,
        params:
            program=lambda wildcards, resources: f"{plan.program} --gpus={resources.gpu}",
            arguments=plan.arguments,
            title=plan.title,
        message:
            MESSAGE
        shell:
            RUN
