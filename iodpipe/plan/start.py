"""Identifying the model that an experiment starts from."""

import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from iodpipe.config.sources import Start
from iodpipe.detectors import thresholds
from iodpipe.detectors.card import BRANCHES, CARD, PROTOTYPES, STATISTICS, WEIGHTS, Card, features_file
from iodpipe.messages.errors import UserError
from iodpipe.stages import STAGES
from iodpipe.storage import snapshots
from iodpipe.storage.copies import FEATURE_FILES
from iodpipe.storage.digests import digest, file_hash
from iodpipe.storage.memo import Memo


@dataclass(frozen=True)
class FirstModel:
    key: str
    detector: str
    classes: list[str]
    recipe: dict[str, Any]
    """What the model itself says of its recipe."""
    prototypes: bool = False
    ancestors: dict[str, str] = field(default_factory=dict)
    """The folders and keys of the models that first learned its classes, as far as they are at hand."""
    branched: bool = False
    thresholds: dict[str, float] = field(default_factory=dict)
    snapshot: str = ""
    """The file by which a job can tell that the model is unchanged."""


def first_model(start: Start) -> FirstModel:
    """Reads the files only if they have changed. Once they are gone, the last value stands."""
    source = start.model or start.checkpoint
    assert source
    memo = Memo(source, str(start.config), start.classes, STAGES["adopt"].version)
    needed = [source, start.config] if start.config else [source / CARD]
    if not (memo.holds or (memo.known and _only_remains(needed, memo))):
        for file in filter(None, [source, start.config]):
            if not file.exists():
                raise UserError(f"start: {file} doesn't exist (looked from {Path.cwd()}).")
        found, files = _from_mmdet(start.config, source, start.classes) if start.config else _ours(source)
        memo.keep(
            asdict(_with_deleted_ancestors(found, memo)), files, snapshots.take(filter(os.path.exists, files))
        )
    value = {key: value for key, value in memo.known["value"].items() if key in FirstModel.__annotations__}
    return FirstModel(**value | {"snapshot": memo.known["snapshot"]})


def _only_remains(needed: list[Path], memo: Memo) -> bool:
    """Whether some of the model's files are gone, and the first, the weights, weren't replaced."""
    if all(map(Path.exists, needed)):
        return False
    if not (weights := needed[0]).exists():
        return True
    if known := memo.hashed.get(str(weights)):
        return not snapshots.changed({str(weights): known})
    return memo.stamps.get(str(weights)) == snapshots.stamp(weights)[:2]  # Format 1 kept no hash.


def _with_deleted_ancestors(found: FirstModel, memo: Memo) -> FirstModel:
    """The steps that they have taught stay finished."""
    if (before := memo.known.get("value", {})).get("key") != found.key:
        return found
    deleted = {path: key for path, key in before["ancestors"].items() if not Path(path, CARD).exists()}
    in_order = sorted((deleted | found.ancestors).items(), key=lambda item: (len(item[0]), item[0]))
    return replace(found, ancestors=dict(in_order))


def _from_mmdet(config: Path, checkpoint: Path, classes: list[str] | None) -> tuple[FirstModel, list[Path]]:
    from iodpipe.exchange.from_mmdet import MMDetModel  # Only mmengine reads its configs. It imports torch.

    mmdet = MMDetModel.read(config, checkpoint, classes)
    key = digest(
        file_hash(checkpoint),
        mmdet.detector,
        mmdet.classes,
        mmdet.recipe,
        repr(mmdet.model),
        *map(repr, mmdet.branches),
        *mmdet.renumbering,
    )
    found = FirstModel(
        key, mmdet.detector, mmdet.classes, mmdet.recipe, branched=bool(mmdet.branches or mmdet.renumbering)
    )
    return replace(found, thresholds=mmdet.thresholds), [checkpoint, *mmdet.config_files]


def _ours(folder: Path) -> tuple[FirstModel, list[Path]]:
    card = Card.read(folder)
    ancestors, files = {}, _files(folder)
    for step in range(card.step):
        other = folder.parent.parent / f"step{step}" / "model"
        files += _files(other)
        superseded = not card.groups[step + 1]  # By a model of the same classes.
        if not superseded and (other / CARD).is_file() and Card.read(other).groups == card.groups[: step + 1]:
            ancestors[str(other)] = _key(other)
    recipe = card.recipe.model_dump(mode="json")
    prototypes, branched = features_file(folder, PROTOTYPES).exists(), not card.is_plain
    found = FirstModel(_key(folder), card.detector, card.classes, recipe, prototypes, ancestors, branched)
    return replace(found, thresholds=thresholds.read(folder)), [*files, folder / thresholds.THRESHOLDS]


def _files(folder: Path) -> list[Path]:
    """Nothing reads format 1's points, but they are part of such a model's identity."""
    features = [features_file(folder, name) for name in FEATURE_FILES]
    return [folder / CARD, folder / WEIGHTS, *features, folder / BRANCHES, folder / STATISTICS]


def _key(folder: Path) -> str:
    return digest([file_hash(file) for file in _files(folder) if file.exists()])
