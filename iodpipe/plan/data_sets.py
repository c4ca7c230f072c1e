"""The jobs that read an experiment's data, and set validation images aside."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from iodpipe.config.public import PUBLIC
from iodpipe.config.scenario import classes_of
from iodpipe.config.sources import Public, Scenes
from iodpipe.data.fingerprint import Fingerprint
from iodpipe.plan.dataset_index import DatasetIndex, SourceInfo
from iodpipe.plan.experiment import Experiment
from iodpipe.plan.job import Images, Input, Jobs, Origin
from iodpipe.stages import STAGES


class Ingested(NamedTuple):
    folder: Input
    images: Images
    fingerprint: Fingerprint

    @property
    def gone(self) -> bool:
        return self.fingerprint.gone


def as_input(seen: SourceInfo) -> Input:
    own = seen.fingerprint
    origins = frozenset([Origin(own.place, own.snapshot)])
    return Input.file(Path(str(seen.source)), own.whole, gone=own.gone, origins=origins)


class DataSets:
    def __init__(self, jobs: Jobs, config: Experiment, sources: DatasetIndex, ungrouped: list[str]) -> None:
        """Data with one of the keys `ungrouped` keeps the hold-out that its models were trained with."""
        self._jobs, self._config, self._sources, self._ungrouped = jobs, config, sources, ungrouped
        self.notices: list[str] = []
        self._whole = [
            {split: self._ingest(self._title(index, split), seen, split) for split, seen in splits.items()}
            for index, splits in enumerate(sources.data)
        ]
        self.by_step: list[dict[str, Ingested]] = []
        """By split. With one data set for all steps, it has one entry."""
        for index, whole in enumerate(self._whole):
            self.by_step.append(whole | (self._parts(index) if "train" in whole else {}))
        for index, data in enumerate(self.by_step):
            if "train" in data and sources.holds_out(index):
                data["val"] = self._unseen(index)
            elif index and "val" not in data:  # As after a review.
                data["val"] = self.by_step[index - 1]["val"]

    def unlabelled(self, index: int) -> Input:
        """A step's folder of the images that have no label, less the pictures held out so far."""
        steps = list(filter(self._sources.holds_out, self._with_images(range(index + 1))))
        return self._jobs.add(
            "unlabelled",
            f"step {index}",
            folder=as_input(self._sources.unlabelled[index]),
            held=[self.by_step[at]["val"].images.table.naming(None) for at in steps],
            signatures=[replace(self._signatures(at), key="").naming(None) for at in steps],
        )

    def _parts(self, index: int) -> dict[str, Ingested]:
        """Earlier hold-outs go on scoring their classes, so their pictures must not be trained on."""
        sources, whole = self._sources, self._whole[index]["train"]
        before = self._with_images(range(index)) if self._is_grouped(index) else sources.overlapping(index)
        earlier = list(filter(sources.holds_out, before))
        if not (earlier or sources.holds_out(index)):
            return {}
        identity, old = whole.fingerprint, self._old_classes(index)
        # Images that an earlier model has trained on would flatter its classes.
        unscored = old if sources.overlapping(index) else []
        parts = self._jobs.add(
            "hold-out",
            self._title(index, "train data"),
            data=whole.folder,
            fraction=self._config.hold_out if sources.holds_out(index) else 0,
            # With one data set for all steps, the choice must not depend on boxes that are still hidden.
            classes=identity.shown if self._config.batches else None,
            unscored=unscored,
            partial=[name for name in old if not (unscored or self._config.complete_steps[index])],
            earlier=[self.by_step[at]["val"].folder for at in earlier],
            signatures=[replace(self._signatures(at), key="") for at in (index, *earlier)],
            new=list(sources.groups[index]) if earlier and self._is_grouped(index) else None,
            grouping="pictures" if self._is_grouped(index) else "none",
        ).naming(whole.folder)

        def part(name: str, empty: list[str]) -> Ingested:
            folder = parts / name
            own = Fingerprint.of_recipe(folder.key, identity.classes, 0, empty)
            own = replace(own, gone=whole.gone, negatives=identity.negatives and folder.key)
            return Ingested(folder, Images(folder / "images.parquet", whole.images.most), own)

        val = {"val": part("val", identity.empty + unscored)} if sources.holds_out(index) else {}
        return {"train": part("train", identity.empty), **val}

    def _unseen(self, index: int) -> Ingested:
        """Only the boxes that score change, so no model is trained or run again."""
        val = self.by_step[index]["val"]
        old = [name for name in self._old_classes(index) if name in val.fingerprint.shown]
        earlier = self._with_images(range(index)) if old else []
        trained = [] if self._is_grouped(index) else self._with_images(range(index, len(self._whole)))
        if not (old or trained):
            return val
        unscored = [name for name in old if name in self._sources.untraced]
        folder = self._jobs.add(
            "unseen",
            self._title(index, "val"),
            val=val.folder,
            trained=[self.by_step[at]["train"].images.table for at in trained],
            earlier=[self.by_step[at]["train"].images.table for at in earlier],
            classes=old,
            unscored=unscored,
            signatures=[self._signatures(at) for at in sorted({index, *earlier, *trained})],
        ).naming(val.folder)
        return Ingested(folder, val.images, replace(val.fingerprint, empty=val.fingerprint.empty + unscored))

    def _signatures(self, index: int) -> Input:
        """If the images went before these were taken, their hashes and names must do."""
        whole, title = self._whole[index]["train"], self._title(index, "train data")
        found = self._jobs.add("signatures", title, images=whole.images.table)
        if found.stored or not whole.gone:
            return found
        table, hashes = replace(whole.images.table, gone=False), Input((whole.fingerprint.snapshot,), "gone")
        return self._jobs.add("signatures", title, images=table, hashes=hashes)

    def _is_grouped(self, index: int) -> bool:
        return self._whole[index]["train"].folder.key not in self._ungrouped

    def _with_images(self, steps: range) -> list[int]:
        return [index for index in steps if "train" in self._whole[index]]

    def _old_classes(self, index: int) -> list[str]:
        shown = self._whole[index]["train"].fingerprint.shown
        return [name for name in classes_of(self._sources.groups[:index]) if name in shown]

    def _title(self, index: int, what: str) -> str:
        return f"step {index} {what}" if self._config.batches else what

    def _ingest(self, title: str, seen: SourceInfo, split: str) -> Ingested:
        (source, fingerprint), jobs = seen, self._jobs
        expected = None
        if isinstance(source, Scenes):
            scenes = jobs.add(
                "scenes", f"{title} scenes", count=source.scenes, size=source.size, seed=source.seed
            )
            file = scenes / "annotations.json"
        elif isinstance(source, Public):
            copy = jobs.add("download", f"{source.dataset} {source.split}", **source.dump("dataset", "split"))
            file = copy / PUBLIC[source.dataset].splits[source.split].source
        else:
            file, expected = as_input(seen), Input((fingerprint.whole,), "")
        folder = jobs.add(
            "ingest", f"{title} data", source=file, fingerprint=expected, split=Input((split,), "")
        )
        if fingerprint.changed and not folder.stored:
            self.notices.append(
                f"{source} has changed since the last run: it was edited, or an earlier release misread it. "
                "What depends on the change is made again."
            )
        images = (folder / "images.parquet").narrowed(STAGES["ingest"].version, fingerprint.images)
        return Ingested(folder, Images(images, fingerprint.image_count), fingerprint)
