"""Looking at an experiment's data before any job starts: its identity, its classes and its faults."""

from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

from iodpipe.config import scenario
from iodpipe.config.public import PUBLIC
from iodpipe.config.sources import Batch, Public, Scenes, Source
from iodpipe.data.duplicates import original_name
from iodpipe.data.fingerprint import Fingerprint, fingerprint
from iodpipe.messages.errors import UserError, abridged, suggestion
from iodpipe.plan.experiment import Experiment
from iodpipe.plan.start import FirstModel
from iodpipe.stages import STAGES
from iodpipe.storage.digests import digest

_UNSCORED = "but no further model can be scored on it."


class SourceInfo(NamedTuple):
    source: Source
    fingerprint: Fingerprint


Splits = dict[str, SourceInfo]


@dataclass
class DatasetIndex:
    groups: list[list[str]] = field(default_factory=list)
    data: list[Splits] = field(default_factory=list)
    """One data set for all steps, or one for each. A start model's may lack any split."""
    unlabelled: dict[int, SourceInfo] = field(default_factory=dict)
    """By step."""
    has_start: bool = False
    absent: list[Path] = field(default_factory=list)
    """Sources that have never been seen. Stand-ins let a dry run go on without them."""
    notices: list[str] = field(default_factory=list)

    @property
    def untraced(self) -> list[str]:
        """The classes of a start model whose training images aren't given. It may have seen any image."""
        return self.groups[0] if self.has_start and "train" not in self.data[0] else []

    def holds_out(self, step: int) -> bool:
        """Whether the step's validation set is taken from its training data."""
        if "val" in self.data[step] or (self.has_start and step == 0):  # That has seen all of its images.
            return False
        follows_val = step > self.has_start or (step > 0 and "val" in self.data[0])
        return bool(self.groups[step]) or not follows_val

    def overlapping(self, step: int) -> list[int]:
        """The earlier steps whose training data has an image of this one's."""
        own = self.data[step]["train"].fingerprint.contents
        return [
            at
            for at, splits in enumerate(self.data[:step])
            if "train" in splits and own & splits["train"].fingerprint.contents
        ]


class Indexer:
    """Looks at each source once, however many scenarios and detectors use it."""

    def __init__(self) -> None:
        self._seen: dict[tuple[Source, str], Fingerprint | None] = {}

    def index(self, config: Experiment, start: FirstModel | None) -> DatasetIndex:
        found = self._of_batches(config, start) if config.batches else self._of_one_data_set(config)
        found.notices += _overlaps(found) + _gone(found) + _unscored(found)
        return found

    def _of_one_data_set(self, config: Experiment) -> DatasetIndex:
        sources, found = config.sources, DatasetIndex()
        found.data.append(splits := self._splits(sources, _stand_in_classes(config), found))
        found.groups = scenario.class_groups(
            config.classes, config.split_steps, list(splits["train"].fingerprint.classes)
        )
        if not found.absent:
            learned = scenario.classes_of(found.groups)
            if unused := [name for name in splits["train"].fingerprint.classes if name not in learned]:
                found.notices.append(f"No step learns {abridged(unused)}.")
            found.notices += _lacking("data", splits, dict(enumerate(found.groups)))
        return found

    def _of_batches(self, config: Experiment, start: FirstModel | None) -> DatasetIndex:
        found = DatasetIndex(has_start=bool(start))
        if start and config.start:
            found.groups.append(start.classes)
            found.data.append(self._splits(config.start.sources(config.data_root), start.classes, found))
            found.notices += _lacking("start", found.data[0], {0: start.classes})
        for batch in config.batches:
            step = len(found.groups)
            stand_ins = batch.classes or [f"the classes of step {step}"]
            splits = self._splits(batch.sources(config.data_root), stand_ins, found)
            known = scenario.classes_of(found.groups)
            shown = splits["train"].fingerprint.shown
            for name in set() if found.absent else set(batch.classes or []) - set(shown):
                raise UserError(f"{splits['train'].source} has no box of '{name}'. {suggestion(name, shown)}")
            new = [
                name for name in batch.classes or scenario.ordered(config.classes, shown) if name not in known
            ]
            found.groups.append(new)
            found.data.append(splits)
            if batch.unlabelled:
                folder = config.data_root / batch.unlabelled
                if not (images := fingerprint(folder, STAGES["ingest"].version, "unlabelled")):
                    found.absent.append(folder)
                found.unlabelled[step] = SourceInfo(
                    folder, images or Fingerprint.of_recipe(str(folder), [], 1)
                )
            _refuse_respellings(splits["train"].source, new, known)
            old = [name for name in known if name in shown]
            if not found.absent:
                found.notices.append(_introduction(step, batch, new, old))
                found.notices += _lacking(f"step {step}", splits, {step: new or old})
        return found

    def _splits(self, sources: dict[str, Source], stand_in_classes: list[str], found: DatasetIndex) -> Splits:
        splits = {}
        for split, source in sources.items():
            if not (value := self._identify(source, split)):
                found.absent.append(Path(str(source)))
                value = Fingerprint.of_recipe(str(source), stand_in_classes, 1)
            splits[split] = SourceInfo(source, value)
        return splits

    def _identify(self, source: Source, split: str) -> Fingerprint | None:
        if (source, split) not in self._seen:
            self._seen[source, split] = _identify(source, split)
        return self._seen[source, split]


def _identify(source: Source, split: str) -> Fingerprint | None:
    if isinstance(source, Scenes):
        from iodpipe.data.scenes import CLASSES

        recipe = Fingerprint.of_recipe(
            digest(STAGES["scenes"].version, source.model_dump()), CLASSES, source.scenes
        )
        names = (f"{source.size} {source.seed} {at}" for at in range(source.scenes))
        return replace(recipe, files={name: name for name in names})
    if isinstance(source, Public):
        data, key = PUBLIC[source.dataset], digest(STAGES["download"].version, source.model_dump())
        return Fingerprint.of_recipe(key, data.classes, data.splits[source.split].images)
    return fingerprint(source, STAGES["ingest"].version, split)


def _stand_in_classes(config: Experiment) -> list[str]:
    if isinstance(steps := config.split_steps, list):
        return scenario.classes_of(steps)
    if isinstance(config.classes, list):
        return config.classes
    return [f"class {index:05}" for index in range(sum(scenario.sizes(steps)))]


def _lacking(where: str, splits: Splits, groups: dict[int, list[str]]) -> list[str]:
    notices = []
    for split, (source, data) in splits.items():
        for step, group in groups.items():
            if set(data.shown).isdisjoint(group):
                raise UserError(
                    f"{where}.{split}: {source} has no box of step {step}'s classes "
                    f"({abridged(group)}). It has {abridged(sorted(data.shown)) or 'no box at all'}."
                )
        if lacking := [name for name in scenario.classes_of(groups.values()) if name not in data.shown]:
            notices.append(f"{where}.{split} has no box of {abridged(lacking)}.")
    return notices


def _overlaps(found: DatasetIndex) -> list[str]:
    data = found.data
    trained = dict([*(splits["train"] for splits in data if "train" in splits), *found.unlabelled.values()])
    held = {
        seen.source: seen.fingerprint for splits in data for split, seen in splits.items() if split != "train"
    }
    return [
        f"{count} image(s) of {source} are in {train} too, or variants of them, which flatters the scores."
        for (source, one), (train, other) in product(held.items(), trained.items())
        if (count := _shared(one, other))
    ]


def _shared(held: Fingerprint, trained: Fingerprint) -> int:
    known = trained.contents | set(filter(None, map(original_name, trained.files or {})))
    return sum(own in known or original_name(path) in known for path, own in (held.files or {}).items())


def _gone(found: DatasetIndex) -> list[str]:
    return [
        f"{source} is gone or not mounted. Finished steps stay as they are, "
        + ("but its images can't be used." if split == "train" and "val" in splits else _UNSCORED)
        for splits in found.data
        for split, (source, data) in splits.items()
        if data.gone
    ]


def _unscored(found: DatasetIndex) -> list[str]:
    return [
        f"Step {step}'s held-out images don't score {abridged(names)}, since the start model may have "
        "trained on them. Give its training data as `start.train`, or a `val` that it hasn't seen."
        for step, splits in enumerate(found.data)
        if found.holds_out(step)
        and (names := [name for name in found.untraced if name in splits["train"].fingerprint.shown])
    ]


def _refuse_respellings(source: Source, new: list[str], known: list[str]) -> None:
    """As two classes they would compete for the same objects."""

    def plain(name: str) -> str:
        return name.casefold().replace("_", " ").replace("-", " ")

    earlier = {plain(name): name for name in known}
    for name in new:
        if same := earlier.get(plain(name)):
            raise UserError(
                f"{source} has the class '{name}', and the model knows '{same}'. "
                "Spell them alike if they are one class, and clearly apart if not."
            )


def _introduction(step: int, batch: Batch, new: list[str], old: list[str]) -> str:
    learns = f"Step {step} learns {abridged(new, 12) or 'no new class'}."
    if batch.complete or not old:
        return learns
    return f"{learns} It also has boxes of {abridged(old)}. If no old object lacks one, set `complete: true`."
