"""Identifying the model that an experiment starts from."""

import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from iodpipe.config.sources import Start
from iodpipe.detectors import thresholds
from iodpipe.detectors.card import (
    BRANCH_BACKBONE,
    BRANCHES,
    CARD,
    PROTOTYPES,
    STATISTICS,
    WEIGHTS,
    Card,
    features_file,
)
from iodpipe.messages.errors import UserError, suggestion
from iodpipe.runtime import hub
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
    has_branches: bool = False
    branch_backbone: dict[str, Any] | None = None
    untrainable: str = ""
    """Why its loss can't be computed, if so."""
    download: str = ""
    """The folder of a model that was named on the Hub."""
    uncut: list[str] = field(default_factory=list)
    """All its classes, if `start` leaves some out."""


def first_model(start: Start) -> FirstModel:
    """Reads the files only if they have changed. Once they are gone, the last value stands."""
    source = start.source
    memo = Memo(source, str(start.config), start.classes, STAGES["adopt"].version)
    if download := memo.known.get("value", {}).get("download"):  # Its folder has the revision's name.
        source = Path(download)
        if not source.exists():
            with suppress(UserError):
                source = hub.snapshot(str(start.source), source.name)
    needed = [source, start.config] if start.config else [source if start.library else source / CARD]
    if not (memo.holds or (memo.known and _only_remains(needed, memo))):
        if start.transformers and not source.exists():
            source = hub.snapshot(str(source), None)
        for file in filter(None, [source, start.config]):
            if not file.exists():
                raise UserError(f"start: {file} doesn't exist (looked from {Path.cwd()}).")
        found, files = _ours(source) if start.model else _imported(source, start)
        memo.keep(
            asdict(_with_deleted_ancestors(found, memo)), files, snapshots.take(filter(os.path.exists, files))
        )
    value = {key: value for key, value in memo.known["value"].items() if key in FirstModel.__annotations__}
    return _with_chosen_classes(FirstModel(**value | {"snapshot": memo.known["snapshot"]}), start)


def _with_chosen_classes(model: FirstModel, start: Start) -> FirstModel:
    """As after `edit-classes`, which leaves it neither prototypes nor ancestors."""
    named = start.keep or start.drop or []
    if unknown := [name for name in named if name not in model.classes]:
        raise UserError(
            f"start: the model has no class '{unknown[0]}'. {suggestion(unknown[0], model.classes)}"
        )
    kept = [name for name in model.classes if (name in named) == bool(start.keep)]
    if not kept:
        raise UserError("start: `drop` names every class.")
    if kept == model.classes:
        return model
    tuned = {name: score for name, score in model.thresholds.items() if name in kept}
    return replace(
        model,
        classes=kept,
        uncut=model.classes,
        thresholds=tuned,
        prototypes=False,
        ancestors={},
        branched=True,
    )


def configured(file: Path) -> dict[str, Any]:
    """The keys of the recipe that an mmdet config decides. Once it is gone, the last value stands."""
    memo = Memo(file, "detector")
    if not (memo.holds or (memo.known and not file.exists())):
        from iodpipe.exchange import mmdet_configs

        config = mmdet_configs.read_config(file)
        (recipe, _, cause), files = (
            mmdet_configs.recipe_of(file, config),
            mmdet_configs.files_of(file, config),
        )
        if cause:
            raise UserError(f"{file} can't be trained: {cause}.")
        memo.keep(recipe, files, snapshots.take(files))
    return memo.known["value"]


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


def _imported(source: Path, start: Start) -> tuple[FirstModel, list[Path]]:
    from iodpipe.exchange import adopt  # It imports torch.

    model = adopt.read(source, start.library, start.config, start.classes)
    files = sorted(filter(Path.is_file, source.iterdir())) if source.is_dir() else [source]
    files = [file for file in files if file == source or file.suffix in (".json", ".safetensors", ".bin")]
    # What a library makes of its files may change with its version.
    reading = [model.recipe, repr(model.model), *map(repr, model.branches), *model.renumbering]
    found = FirstModel(
        digest(*map(file_hash, files), model.detector, model.classes, *reading * (not start.library)),
        model.detector,
        model.classes,
        model.recipe,
        branched=bool(model.branches or model.renumbering),
        thresholds=model.thresholds,
        has_branches=bool(model.branches),
        branch_backbone=model.branch_backbone.dump() if model.branch_backbone else None,
        untrainable=model.untrainable,
        download=str(source) * (source != start.source),
    )
    return found, [*files, *model.config_files]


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
    backbone = card.branch_backbone.dump() if card.branch_backbone else None
    found = replace(found, has_branches=bool(card.branches), branch_backbone=backbone)
    return replace(found, thresholds=thresholds.read(folder)), [*files, folder / thresholds.THRESHOLDS]


def _files(folder: Path) -> list[Path]:
    """Nothing reads format 1's points, but they are part of such a model's identity."""
    features = [features_file(folder, name) for name in FEATURE_FILES]
    return [
        folder / CARD,
        folder / WEIGHTS,
        *features,
        *(folder / name for name in (BRANCHES, STATISTICS, BRANCH_BACKBONE)),
    ]


def _key(folder: Path) -> str:
    return digest([file_hash(file) for file in _files(folder) if file.exists()])
