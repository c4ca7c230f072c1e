"""The jobs that lead from the earlier steps' models to a student's labels."""

from dataclasses import dataclass
from typing import NamedTuple

from iodpipe.config.methods import Calibration, Method, Selector
from iodpipe.digests import file_hash
from iodpipe.plan.data_jobs import Images, Step
from iodpipe.plan.job import Input, Jobs, settings_text


class Teacher(NamedTuple):
    step: int
    model: Input


@dataclass(frozen=True)
class LabelJobs:
    jobs: Jobs
    method: Method
    seed: int
    shard_size: int

    def dump(self, title: str, teacher: Teacher, images: Images, done: list[Images], *more: str) -> Input:
        """The teacher's boxes on those of the images that aren't `done`."""
        skipped = [word for seen in done for word in ("--skip", seen.table)]
        args = (teacher.model, images.table, *skipped, "--views", settings_text(self.method.views), *more)
        return self.jobs.add_shards(
            "label", f"{title}, by model {teacher.step}", images.most, self.shard_size, *args
        )

    def dumps(self, title: str, teacher: Teacher, image_sets: list[Images]) -> list[Input]:
        """Each set adds only the images that no earlier one holds."""
        distinct = list({images.table.key: images for images in image_sets}.values())
        return [self.dump(title, teacher, images, distinct[:at]) for at, images in enumerate(distinct)]

    def tables(self, title: str, dumps: list[Input], step: Step, *more: str) -> dict[str, Input]:
        """The step's label tables, by name."""
        method = self.method
        pooled = self.jobs.add("pool", title, *dumps, "--images", step.images.table)
        thresholds = self.jobs.add(
            "fit-thresholds", title, pooled, *_selector_options(method.selector, self.seed)
        )

        overlap, options = method.selector.max_overlap, _quality_options(method)
        options += [] if overlap is None else [f"--max-overlap={overlap}"]
        options += ["--labelled", step.labelled] if step.labelled else []
        options += ["--frozen"] if method.branch else []
        union = self.jobs.add("union", title, step.labels, pooled, thresholds, *options, *more)
        return {
            "candidates.parquet": union / "candidates.parquet",
            "thresholds.parquet": thresholds,
            "labels.parquet": union / "labels.parquet",
        }


def _quality_options(method: Method) -> list[str | Input]:
    if isinstance(curve := method.calibration, Calibration):
        return [f"--alpha={curve.alpha}", f"--delta={curve.delta}"]
    return ["--soft" if curve else "--hard"]


def _selector_options(selector: Selector, seed: int) -> list[str | Input]:
    if selector.file:
        return ["--file", Input.file(selector.file, file_hash(selector.file))]
    if selector.mixture:
        return ["--mixture"]
    if selector.queue:
        return [f"--queue={selector.queue}", f"--seed={seed}"]
    return [f"--noise={selector.noise}" if selector.fixed is None else f"--fixed={selector.fixed}"]
