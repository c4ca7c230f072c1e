"""The jobs that split an experiment's data into steps."""

from collections.abc import Sequence
from typing import NamedTuple

from iodpipe.config.scenario import Protocol, classes_of, shares
from iodpipe.plan.data_sets import DataSets, Ingested
from iodpipe.plan.dataset_index import DatasetIndex
from iodpipe.plan.experiment import Experiment
from iodpipe.plan.job import Images, Input, Jobs
from iodpipe.stages import STAGES


class Step(NamedTuple):
    folder: Input
    images: Images
    labels: Input
    labelled: Input | None = None
    """The pairs of image and class that need no pseudo-label, if an old class is among them."""
    negatives: Input | None = None
    """Its images with no object, if it has any."""

    @staticmethod
    def of(folder: Input, most: int) -> "Step":
        return Step(folder, Images(folder / "images.parquet", most), folder / "labels.parquet")

    @property
    def gone(self) -> bool:
        return self.folder.gone


class Curriculum:
    """Each step's training data, and the held-out data."""

    def __init__(self, jobs: Jobs, config: Experiment, sources: DatasetIndex, ungrouped: list[str]) -> None:
        self._jobs, self._config, self.groups = jobs, config, sources.groups
        self._complete = config.complete_steps
        sets = DataSets(jobs, config, sources, ungrouped)
        self.data, self.notices = sets.by_step, sets.notices
        self.steps: dict[int, Step] = {}
        """Without step 0, if that is a start model whose images are not given."""
        self.new_boxes: dict[int, Input] = {}
        """Each step's labels, less those of old classes."""
        self.unlabelled = {
            index: Step.of(sets.unlabelled(index), seen.fingerprint.image_count)
            for index, seen in sources.unlabelled.items()
        }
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
            return self.merged("all steps", list(self.steps.values())).labels
        classes, last = classes_of(self.groups), len(self.groups) - 1
        return self._split("all classes", self.data[0]["train"], classes, last, "with_new_classes").labels

    def val_boxes(self, step: int) -> Input:
        """The boxes that the validation images would have if they were the step's training images."""
        return self._split(
            f"step {step}, val", self.of_step(step)["val"], self.groups[step], step, "all"
        ).labels

    def branch_negatives(self, index: int, *, old_images: bool) -> Input | None:
        """In one data set, an image without the step's classes is a negative for a branch of only those."""
        if self._config.batches or old_images or self._config.images == "with_new_classes":
            return self.steps[index].negatives
        return self.steps[index].images.table

    def sampled(self, index: int, per_class: int | str) -> Step:
        """Some of a step's images."""
        step = self.steps[index]
        if per_class == "all":
            return step
        folder = self._jobs.add("sample", f"step {index}", step=step.folder, per_class=per_class)
        return Step.of(folder, step.images.most)

    def merged(self, title: str, steps: list[Step], like: Step | None = None) -> Step:
        """Several steps' images and boxes as one step's. The files of `like` would be the same."""
        folder = self._jobs.add("merge", title, folders=[step.folder for step in steps])
        step = like or Step.of(folder, sum(step.images.most for step in steps))
        return step._replace(labelled=folder / "labelled.parquet")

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
                    table = self._jobs.add("negatives", title, data=train.folder.narrowed(key))
                    step = step._replace(negatives=table)
                self.steps[index] = self.merged(title, [step], step) if self._complete[index] else step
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
        boxes = [
            STAGES["ingest"].version,
            STAGES["split"].version,
            [train.fingerprint.classes[name] for name in classes],
        ]
        images = (
            boxes
            if protocol == "with_new_classes"
            else [STAGES["split"].version, train.images.table.key, shared]
        )
        labels = [boxes, images] if protocol == "disjoint" else [boxes]
        folder = self._jobs.add(
            "split",
            title,
            data=train.folder.narrowed(boxes, images),
            step=index,
            images=protocol,
            share=tuple(share) if shared else None,
            classes=list(classes),
            partial=[name for name in classes if labelled is not None and name not in labelled],
            absent=[name for name in labelled or [] if name not in classes],
        )
        table = Images((folder / "images.parquet").narrowed(images), train.images.most)
        return Step(folder, table, (folder / "labels.parquet").narrowed(labels))
