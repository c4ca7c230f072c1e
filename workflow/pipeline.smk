# The pipeline, one rule file for each of its parts:
#
#   data      read the data, and give each step its images and visible boxes
#   train     the base model, the intermediate model and the students
#   labels    pseudo-labels: inference on several views, thresholds, the temporal union
#   evaluate  detections on held-out images, and their scores
#   report    results/<name>, and its page
#
# `plan` knows which jobs the config needs. Each rule runs the command of the same name: `iodpipe label`.

from pathlib import Path

from iodpipe.config.yaml_files import read_config
from iodpipe.messages.errors import plain_errors
from iodpipe.plan.rules import Frozen

if workflow.is_main_process:
    from iodpipe.plan.console import Console
    from iodpipe.plan.workflow import Workflow

    with plain_errors():
        files = [Path(file) for file in workflow.configfiles]
        for file in files:
            if file.suffix != ".json":
                read_config(file)  # For the faults that Snakemake's own reading lets pass.
        plan = Workflow(config, files[-1] if files else Path("config"), workflow)
    console = Console.of(workflow, plan.markers)
    for notice in [*plan.project.notices, *plan.project.errors]:
        logger.warning(notice)
else:
    plan = Frozen(workflow)

# SLURM and Ctrl-C signal every process. The shell and tee must stay until a training has saved.
TEE = 'trap "" TERM INT; [ -z "${{IODPIPE_QUIET:-}}" ] || exec > /dev/null; exec tee {log:q}'
RUN = (
    "trap : TERM INT; mkdir -p {params.folder:q}; {params.program} {params.arguments} 2>&1"
    " | (" + TEE + " {params.folder:q}/log.txt) && touch {output:q}"
)
MESSAGE = "{rule}: {params.title}"


onstart:
    if workflow.is_main_process:
        plan.freeze_config()
        plan.prepare_executor()
        if console:
            console.start(local=workflow.local_exec)


onsuccess:
    if workflow.is_main_process and plan.is_published():
        shell("{plan.program} show {plan.folder:q}")


onerror:
    if workflow.is_main_process and plan.is_published() and Path(plan.folder, "report.html").exists():
        shell("{plan.program} show {plan.folder:q}")  # A limit has failed.


include: "rules/data.smk"
include: "rules/train.smk"
include: "rules/labels.smk"
include: "rules/evaluate.smk"
include: "rules/report.smk"
