"""How a job uses the machine. None of this enters its digest."""

from typing import Any

from iodpipe.config.execution import images_per_pass
from iodpipe.config.recipes import Recipe
from iodpipe.plan.experiment import Experiment
from iodpipe.plan.job import Job
from iodpipe.plan.project import Project
from iodpipe.stages.record import flag

CLUSTER_THREADS_PER_GPU = 8


def gpus_and_threads(job: Job, config: Experiment, cores: int | None, present: int) -> tuple[int, int]:
    """On this machine's `cores` and the GPUs that are `present`, or with None and 0 on a cluster."""
    count = _gpus_for_training(job, config, present) if job.record.trains else 1
    if config.threads or not cores:
        return count, count * (config.threads or CLUSTER_THREADS_PER_GPU)
    return count, max(1, cores * count // present) if present else cores  # As many jobs at once as GPUs.


def _gpus_for_training(job: Job, config: Experiment, present: int) -> int:
    """By default, a batch that is too large for one pass is spread, down to two images each."""
    if asked := config.gpus_per_training:
        return min(asked, present or asked)
    recipe = Recipe.model_construct(**job.args.get("overrides", {}))
    fits = recipe.batch_size <= images_per_pass(recipe, config.images_per_pass)
    return 1 if fits else max(1, min(present, recipe.batch_size // 2))


def machine_options(job: Job, project: Project) -> list[str]:
    config = project.config
    options: dict[str, Any] = {"mirror": config.mirror} if job.stage == "download" else {}
    if job.record.trains:
        board = project.folder / "tensorboard" / job.title.replace(" ", "_") / job.digest
        options = config.dump("images_per_pass", "checkpoint_minutes")
        options["tensorboard"] = board if config.tensorboard else None
    return [f"{flag(name)}={value}" for name, value in options.items() if value is not None]
