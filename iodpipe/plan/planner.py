"""The jobs of an experiment, and the readable names of their results."""

import math
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from iodpipe import weights
from iodpipe.config.experiment import Experiment, Scenes, Source
from iodpipe.config.methods import Method, Views
from iodpipe.config.recipes import AssignerName
from iodpipe.config.scenario import Protocol
from iodpipe.plan.fingerprint import Fingerprint, file_hash
from iodpipe.plan.job import VERSIONS, Input, Job
from iodpipe.plan.manifest import Manifest, Run, split_file


class Ingested(NamedTuple):
    folder: Input
    images: Input
    fingerprint: Fingerprint


class Step(NamedTuple):
    images: Input
    labels: Input


@dataclass
class Plan:
    manifest: Manifest
    jobs: dict[str, Job] = field(default_factory=dict)
    """By digest, each after the jobs that it needs."""


class Planner:
    """Methods and seeds are planned one by one; the jobs that they share collapse by digest."""

    def __init__(
        self, config: Experiment, fingerprints: dict[str, Fingerprint], groups: list[list[str]]
    ) -> None:
        self.config, self.groups = config, groups
        self.plan = Plan(Manifest(config.model_dump(mode="json"), config.scenario, groups))
        self.data = {
            split: self.ingest(split, at, fingerprints[split]) for split, at in config.sources.items()
        }
        self.steps = [self.step(index) for index in range(len(groups))]
        for method in config.methods:
            for seed in config.seeds:
                (self.joint if method.joint else self.incremental)(method, seed)

    def add(self, stage: str, title: str, *args: str | Input, out: str) -> Job:
        job = Job(stage, title, args, out)
        return self.plan.jobs.setdefault(job.digest, job)

    def ingest(self, split: str, source: Source, fingerprint: Fingerprint) -> Ingested:
        if isinstance(source, Scenes):
            options = [f"--count={source.scenes}", f"--size={source.size}", f"--seed={source.seed}"]
            args = [self.add("scenes", f"{split} scenes", *options, out="scenes").output("annotations.json")]
        else:
            args = [Input((f"--fingerprint={fingerprint.whole}", _word(source)), fingerprint.whole)]
        job = self.add("ingest", f"{split} data", *args, out="data")
        images = job.output("images.parquet").narrowed(VERSIONS["ingest"], fingerprint.images)
        return Ingested(job.output(), images, fingerprint)

    def step(self, index: int) -> Step:
        bounds = [0, *accumulate(map(len, self.groups))]
        share = [str(bound / bounds[-1]) for bound in bounds[index : index + 2]]
        return self.split(f"step {index}", self.groups[index], index, self.config.images, share)

    def split(self, title: str, classes: list[str], index: int, protocol: Protocol, share: list[str]) -> Step:
        """Its outputs are identified by what they can show, so that editing a hidden box changes neither."""
        train = self.data["train"]
        shared = ["--share", *share] if protocol == "disjoint" else []
        boxes = [VERSIONS["ingest"], VERSIONS["split"], [train.fingerprint.classes[name] for name in classes]]
        images = boxes if protocol == "with_new_classes" else [VERSIONS["split"], train.images.key, shared]
        labels = [boxes, images] if protocol == "disjoint" else [boxes]
        options = [
            f"--step={index}",
            f"--images={protocol}",
            *shared,
            *(f"--class={name}" for name in classes),
        ]
        job = self.add("split", title, train.folder.narrowed(boxes, images), *options, out="step")
        return Step(
            job.output("images.parquet").narrowed(images), job.output("labels.parquet").narrowed(labels)
        )

    def joint(self, method: Method, seed: int) -> None:
        last = len(self.groups) - 1
        classes = [name for group in self.groups for name in group]
        labels = self.split("all classes", classes, last, "with_new_classes", []).labels
        title = f"{method.name} seed {seed}"
        model = self.train(title, labels, self.config.assigner, seed)
        self.finish(title, method, seed, last, {"labels.parquet": labels, "model": model})

    def incremental(self, method: Method, seed: int) -> None:
        models: list[Input] = []
        for index, step in enumerate(self.steps):
            title = f"{method.name if index else 'base'} seed {seed} step {index}"
            files = {"labels.parquet": step.labels}
            if index and method.pseudo_labels:
                files = self.pseudo_labels(title, method, seed, models)
            assigner = self.config.assigner if index else self.config.base_assigner
            models.append(
                self.train(title, files["labels.parquet"], assigner, seed, models[-1] if index else None)
            )
            self.finish(title, method, seed, index, {**files, "model": models[-1]})

    def train(
        self, title: str, labels: Input, assigner: AssignerName, seed: int, previous: Input | None = None
    ) -> Input:
        recipe = self.config.train
        start: list[str | Input] = []
        if previous:
            start = ["--previous", previous]
        elif recipe.weights and weights.is_file_name(recipe.weights):
            file = weights.imagenet_file(recipe.weights)
            start = ["--imagenet", Input((_word(file),), file_hash(file))]
        elif recipe.weights:
            fetched = self.add("fetch-weights", recipe.weights, recipe.weights, out="imagenet.safetensors")
            start = ["--imagenet", fetched.output()]
        options = [f"--detector={self.config.detector}", f"--assigner={assigner}", f"--seed={seed}"]
        return self.add(
            "train", title, labels, *start, *options, "--set", recipe.model_dump_json(), out="model"
        ).output()

    def pseudo_labels(self, title: str, method: Method, seed: int, models: list[Input]) -> dict[str, Input]:
        """The label tables of the step after `models`."""
        index = len(models)
        teachers = range(index) if method.temporal else [index - 1]
        dumps = [
            self.label(
                f"{title}, by model {teacher}",
                models[teacher],
                self.steps[teacher + 1 : upto + 1],
                method.views,
            )
            for teacher in teachers
            for upto in range(teacher + 1, index + 1)
        ]
        step = self.steps[index]
        dumps = list({dump.key: dump for dump in dumps if dump.words}.values())
        pooled = self.add(
            "pool", title, Input.joined(dumps), "--images", step.images, out="candidates.parquet"
        ).output()

        selector = method.selector
        if selector.queue:
            options = [f"--queue={selector.queue}", f"--seed={seed}"]
        else:
            options = [f"--noise={selector.noise}" if selector.fixed is None else f"--fixed={selector.fixed}"]
        thresholds = self.add("fit-thresholds", title, pooled, *options, out="thresholds.parquet").output()

        curve = method.calibration
        options = [f"--alpha={curve.alpha}", f"--delta={curve.delta}"] if curve else ["--hard"]
        union = self.add("union", title, step.labels, pooled, thresholds, *options, out="labels")
        return {
            "thresholds.parquet": thresholds,
            **{name: union.output(name) for name in ("candidates.parquet", "labels.parquet")},
        }

    def label(self, title: str, model: Input, steps: list[Step], views: Views) -> Input:
        """Shards of the model's boxes on the last step's images, less those of the earlier steps."""
        *earlier, images = (step.images for step in steps)
        if images.key in [seen.key for seen in earlier]:
            return Input((), "")
        skipped = [] if self.config.images == "disjoint" else earlier
        args = [
            model,
            images,
            *(word for seen in skipped for word in ("--skip", seen)),
            "--views",
            views.model_dump_json(),
        ]
        count = math.ceil(self.data["train"].fingerprint.image_count / self.config.shard_size)
        shards = [
            self.add(
                "label", title, *args, "--shard", str(shard), str(count), out="candidates.parquet"
            ).output()
            for shard in range(count)
        ]
        # How the work is cut up is no concern of the stages that follow.
        return Input.joined(shards).narrowed(Job("label", title, tuple(args), "").digest)

    def finish(self, title: str, method: Method, seed: int, index: int, files: dict[str, Input]) -> None:
        """Evaluate a model on each held-out split, and give its step's files their names."""
        scores = {}
        for split, data in self.data.items():
            if split != "train":
                found = self.add(
                    "predict", title, files["model"], data.images, out="detections.parquet"
                ).output()
                job = self.add(
                    "evaluate", title, "--truth", data.folder, "--detections", found, out="scores.parquet"
                )
                scores[split] = str(job.out)
                files = {**files, split_file(split, "detections.parquet"): found}
        paths = {name: file.words[0] for name, file in files.items()}
        self.plan.manifest.runs.append(Run(method.name, method.joint, seed, index, paths, scores))


def _word(path: Path) -> str:
    """A path that can't be taken for an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)
