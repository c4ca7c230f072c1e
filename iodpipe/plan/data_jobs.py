"""The jobs that read an experiment's data and split it into steps."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from iodpipe.config.experiment import Experiment
from iodpipe.config.scenario import Protocol, classes_of, shares
from iodpipe.config.sources import Public, Scenes
from iodpipe.data.public import PUBLIC
from iodpipe.plan.fingerprint import Fingerprint
from iodpipe.plan.job import VERSIONS, Input, Jobs
from iodpipe.plan.survey import Seen, Survey


class Images(NamedTuple):
    table: Input
    most: int
    """How many there are at most, which decides the number of shards."""


class Ingested(NamedTuple):
    folder: Input
    images: Images
    fingerprint: Fingerprint

    @property
    def gone(self) -> bool:
        return self.fingerprint.gone


class Step(NamedTuple):
    folder: Input
    images: Images
    labels: Input
    gone: bool = False
    labelled: Input | None = None
    """The pairs of image and class that need no pseudo-label, if an old class is among them."""
    negatives: tuple[str | Input, ...] = ()
    """The option that trains on its images with no object, if it has any."""


class Curriculum:
    """Each step's training data, and the held-out data."""

    def __init__(self, jobs: Jobs, config: Experiment, survey: Survey) -> None:
        self._jobs, self._config, self.groups = jobs, config, survey.groups
        self._complete = [False] * bool(config.start) + [batch.complete for batch in config.batches]
        self._survey = survey
        self.data: list[dict[str, Ingested]] = []
        for index in range(len(survey.data)):
            self.data.append(self._ingest_all(index))
        self.steps: dict[int, Step] = {}
        """Without step 0, if that is a start model whose images are not given."""
        self.new_boxes: dict[int, Input] = {}
        """Each step's labels, less those of old classes."""
        self.unlabelled = {index: self._unlabelled(index, seen) for index, seen in survey.unlabelled.items()}
        if config.batches:
            self._from_batches()
        else:
            self._from_one_data_set()

    def of_step(self, step: int) -> dict[str, Ingested]:
        return self.data[step if self._config.batches else 0]

    def held_out(self, split: str, step: int) -> list[Ingested]:
        """Of any step, whatever is labelled for a class that is known by this one."""
        known = set(classes_of(self.groups[: step + 1]))
        parts = [data[split] for data in self.data if split in data]
        if self._config.batches and not self._config.complete_val:
            parts = [part for part in parts if known & set(part.fingerprint.shown)]
        return list({part.folder.key: part for part in parts}.values())

    def joint_labels(self) -> Input:
        if self._config.batches:
            return merged(self._jobs, "all steps", list(self.steps.values())).labels
        classes, last = classes_of(self.groups), len(self.groups) - 1
        return self._split("all classes", self.data[0]["train"], classes, last, "with_new_classes").labels

    def val_boxes(self, step: int) -> Input:
        """The boxes that the validation images would have if they were the step's training images."""
        return self._split(
            f"step {step}, val", self.of_step(step)["val"], self.groups[step], step, "all"
        ).labels

    def branch_negatives(self, index: int, *, replays: bool) -> tuple[str | Input, ...]:
        """In one data set, an image without the step's classes is a negative for a branch of only those."""
        if self._config.batches or replays or self._config.images == "with_new_classes":
            return self.steps[index].negatives
        return "--negatives", self.steps[index].images.table

    def _unlabelled(self, index: int, seen: Seen) -> Step:
        source, found = Path(str(seen.source)), seen.fingerprint
        folder = self._jobs.add("unlabelled", f"step {index}", Input.file(source, found.whole))
        return Step(
            folder,
            Images(folder / "images.parquet", found.image_count),
            folder / "labels.parquet",
            found.gone,
        )

    def _from_one_data_set(self) -> None:
        for index, (group, share) in enumerate(zip(self.groups, shares(self.groups), strict=True)):
            step = self._split(
                f"step {index}", self.data[0]["train"], group, index, self._config.images, share
            )
            self.steps[index], self.new_boxes[index] = step, step.labels

    def _from_batches(self) -> None:
        known: list[str] = []
        for index, (new, data) in enumerate(zip(self.groups, self.data, strict=True)):
            known += new
            if train := data.get("train"):
                title, protocol = f"step {index}", self._config.images
                shown = [name for name in known if name in train.fingerprint.shown]
                labelled = known if self._complete[index] else [name for name in new if name in shown]
                step = self._split(title, train, shown, index, protocol, labelled=labelled)
                if key := train.fingerprint.negatives:
                    table = self._jobs.add("negatives", title, train.folder.narrowed(key))
                    step = step._replace(negatives=("--negatives", table))
                self.steps[index] = merged(self._jobs, title, [step], step) if self._complete[index] else step
                if index and new:
                    self.new_boxes[index] = self._split(title, train, new, index, protocol).labels

    def _split(
        self,
        title: str,
        train: Ingested,
        classes: list[str],
        index: int,
        protocol: Protocol,
        share: Sequence[float] = (),
        labelled: list[str] | None = None,
    ) -> Step:
        """Its outputs are identified by its own classes' boxes, so editing another class changes neither."""
        shared = ["--share", *map(str, share)] if protocol == "disjoint" else []
        boxes = [VERSIONS["ingest"], VERSIONS["split"], [train.fingerprint.classes[name] for name in classes]]
        images = (
            boxes if protocol == "with_new_classes" else [VERSIONS["split"], train.images.table.key, shared]
        )
        labels = [boxes, images] if protocol == "disjoint" else [boxes]
        options = [
            f"--step={index}",
            f"--images={protocol}",
            *shared,
            *(f"--class={name}" for name in classes),
        ]
        if labelled is not None:
            options += [f"--partial={name}" for name in classes if name not in labelled]
            options += [f"--absent={name}" for name in labelled if name not in classes]
        folder = self._jobs.add("split", title, train.folder.narrowed(boxes, images), *options)
        table = Images((folder / "images.parquet").narrowed(images), train.images.most)
        return Step(folder, table, (folder / "labels.parquet").narrowed(labels), train.gone)

    def _ingest_all(self, index: int) -> dict[str, Ingested]:
        own = f"step {index} " if self._config.batches else ""
        data = {
            split: self._ingest(f"{own}{split}", seen) for split, seen in self._survey.data[index].items()
        }
        if "train" not in data:
            return data
        earlier = [
            self.data[at]["val"] for at in self._survey.overlapping(index) if self._survey.holds_out(at)
        ]
        if self._survey.holds_out(index):
            return data | self._hold_out(
                f"{own}train data", data["train"], index, self._config.hold_out, earlier
            )
        if earlier:
            data["train"] = self._hold_out(f"{own}train data", data["train"], index, 0, earlier)["train"]
        if index and "val" not in data:  # As after a review.
            data["val"] = self.data[-1]["val"]
        return data

    def _hold_out(
        self, title: str, whole: Ingested, index: int, fraction: float, earlier: list[Ingested]
    ) -> dict[str, Ingested]:
        """The `earlier` hold-outs go on scoring their classes, so their images must not be trained on."""
        identity = whole.fingerprint
        old = [name for name in classes_of(self.groups[:index]) if name in identity.shown]
        # Images that an earlier model has trained on would flatter its classes.
        unscored = old if self._survey.overlapping(index) else []
        options: list[str | Input] = [
            f"--fraction={fraction}",
            # With one data set for all steps, the choice must not depend on boxes that are still hidden.
            *(f"--class={name}" for name in identity.shown if self._config.batches),
            *(f"--unscored={name}" for name in unscored),
            *(f"--partial={name}" for name in old if not (unscored or self._complete[index])),
        ]
        for val in earlier:
            options += ["--earlier", val.folder]
        parts = self._jobs.add("hold-out", title, whole.folder, *options)

        def part(folder: Input, empty: list[str]) -> Ingested:
            own = Fingerprint.of_recipe(folder.key, identity.classes, 0, empty)
            own = replace(own, gone=whole.gone, negatives=identity.negatives and folder.key)
            return Ingested(folder, Images(folder / "images.parquet", whole.images.most), own)

        return {
            "train": part(parts / "train", identity.empty),
            "val": part(parts / "val", identity.empty + unscored),
        }

    def _ingest(self, title: str, seen: Seen) -> Ingested:
        (source, fingerprint), jobs = seen, self._jobs
        if isinstance(source, Scenes):
            options = [f"--count={source.scenes}", f"--size={source.size}", f"--seed={source.seed}"]
            args = [jobs.add("scenes", f"{title} scenes", *options) / "annotations.json"]
        elif isinstance(source, Public):
            copy = jobs.add("download", f"{source.dataset} {source.split}", source.dataset, source.split)
            args = [copy / PUBLIC[source.dataset].splits[source.split].source]
        else:
            args = [Input((f"--fingerprint={fingerprint.whole}",), ""), Input.file(source, fingerprint.whole)]
        folder = jobs.add("ingest", f"{title} data", *args)
        images = (folder / "images.parquet").narrowed(VERSIONS["ingest"], fingerprint.images)
        return Ingested(folder, Images(images, fingerprint.image_count), fingerprint)


def sampled(jobs: Jobs, title: str, step: Step, per_class: int | str) -> Step:
    """The images of an earlier step that are replayed."""
    if per_class == "all":
        return step
    folder = jobs.add("sample", title, step.folder, f"--per-class={per_class}")
    return Step(
        folder, Images(folder / "images.parquet", step.images.most), folder / "labels.parquet", step.gone
    )


def merged(jobs: Jobs, title: str, steps: list[Step], like: Step | None = None) -> Step:
    """Several steps' images and boxes as one step's. `like` is a step whose own files would be the same."""
    folder = jobs.add("merge", title, *(step.folder for step in steps))
    images = Images(folder / "images.parquet", sum(step.images.most for step in steps))
    step = like or Step(folder, images, folder / "labels.parquet", any(step.gone for step in steps))
    return step._replace(labelled=folder / "labelled.parquet")
