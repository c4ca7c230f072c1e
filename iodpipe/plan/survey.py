"""Looking at an experiment's data before any job starts: its identity, its classes and its faults."""

from dataclasses import dataclass
from pathlib import Path

from iodpipe.config import scenario
from iodpipe.config.experiment import Experiment, Scenes, Source
from iodpipe.errors import UserError, abridged
from iodpipe.plan.fingerprint import Fingerprint, fingerprint
from iodpipe.plan.job import VERSIONS, digest


@dataclass
class Survey:
    fingerprints: dict[str, Fingerprint]
    groups: list[list[str]]
    absent: list[Path]
    """Sources that have never been seen. Stand-ins let a dry run go on without them."""
    notices: list[str]


def survey(config: Experiment) -> Survey:
    found = {split: _identify(source) for split, source in config.sources.items()}
    absent = [at for split, at in config.sources.items() if isinstance(at, Path) and found[split] is None]
    train = found["train"] or Fingerprint.of_recipe(
        str(config.sources["train"]), _stand_in_classes(config), 1
    )
    fingerprints = {
        split: value or Fingerprint.of_recipe(str(config.sources[split]), train.classes, 1)
        for split, value in found.items()
    }
    groups = scenario.class_groups(config.classes, config.steps, list(train.classes))
    notices = [] if absent else _check_classes(config, fingerprints, groups)
    return Survey(fingerprints, groups, absent, notices)


def _identify(source: Source) -> Fingerprint | None:
    if isinstance(source, Scenes):
        from iodpipe.data.scenes import CLASSES

        return Fingerprint.of_recipe(digest(VERSIONS["scenes"], source.model_dump()), CLASSES, source.scenes)
    return fingerprint(source)


def _stand_in_classes(config: Experiment) -> list[str]:
    if isinstance(config.steps, list):
        return [name for group in config.steps for name in group]
    if isinstance(config.classes, list):
        return config.classes
    return [f"class {index:05}" for index in range(sum(scenario.sizes(config.steps)))]


def _check_classes(
    config: Experiment, fingerprints: dict[str, Fingerprint], groups: list[list[str]]
) -> list[str]:
    learned = [name for group in groups for name in group]
    notices = []
    if unused := [name for name in fingerprints["train"].classes if name not in learned]:
        notices.append(f"No step learns {abridged(unused)}.")
    for split, data in fingerprints.items():
        shown = set(data.classes) - set(data.empty)
        for index, group in enumerate(groups):
            if shown.isdisjoint(group):
                raise UserError(
                    f"data.{split}: {config.sources[split]} has no box of step {index}'s classes "
                    f"({abridged(group)}). It has {abridged(sorted(shown)) or 'no box at all'}."
                )
        if lacking := [name for name in learned if name not in shown]:
            notices.append(f"data.{split} has no box of {abridged(lacking)}.")
    return notices
