# Wiring only. `iodpipe.plan` decides the jobs; the rules say what each kind needs from a machine.

from contextlib import contextmanager
from pathlib import Path

from iodpipe.config.settings import refuse_repeated_keys
from iodpipe.errors import UserError
from iodpipe.plan.workflow import Workflow


@contextmanager
def plain_errors():
    try:
        yield
    except (UserError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None


with plain_errors():
    for file in map(Path, workflow.configfiles):
        if file.suffix != ".json":
            refuse_repeated_keys(file)
    plan = Workflow(config, Path(workflow.configfiles[-1]))
for notice in plan.notices:
    logger.warning(notice)

RUN = "{params.command} 2>&1 | tee {log:q} && touch {output:q}"
MESSAGE = "{rule}: {params.title}"
MODEL_THREADS = plan.config.threads or workflow.cores  # All of them, so that no two jobs share a GPU.


wildcard_constraints:
    digest="[0-9a-f]+",


onstart:
    with plain_errors():
        plan.start()


onsuccess:
    shell("{plan.program} show {plan.folder:q}")


include: "rules/data.smk"
include: "rules/training.smk"
include: "rules/labels.smk"
include: "rules/fachd.smk"
include: "rules/evaluation.smk"
