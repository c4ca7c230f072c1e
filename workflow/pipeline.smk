# Wiring only. `iodpipe.plan` decides the jobs; the rules say what each kind needs from a machine.

from contextlib import contextmanager
from pathlib import Path

from iodpipe.config.settings import refuse_repeated_keys
from iodpipe.errors import explanation
from iodpipe.plan.workflow import Frozen, Workflow


@contextmanager
def plain_errors():
    try:
        yield
    except Exception as error:
        if message := explanation(error):
            raise SystemExit(f"Error: {message}") from None
        raise


if workflow.remote_exec:
    plan = Frozen()
else:
    with plain_errors():
        files = [Path(file) for file in workflow.configfiles]
        for file in files:
            refuse_repeated_keys(file)
        plan = Workflow(config, files[-1] if files else Path("config"), workflow)
    for notice in [*plan.project.notices, *plan.project.obstacles]:
        logger.warning(notice)

# SLURM and Ctrl-C signal every process. The shell and tee must stay until a training has saved.
RUN = (
    "trap : TERM INT; {params.program} {params.arguments} 2>&1"
    " | (trap '' TERM INT; exec tee {log:q}) && touch {output:q}"
)
MESSAGE = "{rule}: {params.title}"


onstart:
    if not workflow.remote_exec:
        with plain_errors():
            plan.start()


onsuccess:
    if not workflow.remote_exec and plan.view_marker.exists():
        shell("{plan.program} show {plan.folder:q}")


include: "rules/tables.smk"
include: "rules/models.smk"


if not workflow.remote_exec:

    include: "rules/results.smk"
