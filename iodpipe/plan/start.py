"""Identifying the model that an experiment starts from."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from iodpipe.config.sources import Start
from iodpipe.detectors.card import BRANCHES, CARD, PROTOTYPES, STATISTICS, WEIGHTS, Card
from iodpipe.messages.errors import UserError
from iodpipe.stages import STAGES
from iodpipe.storage.digests import digest, file_hash
from iodpipe.storage.memo import Memo, stamps

_FORMAT_1_POINTS = "points"  # Nothing reads them, but they are part of such a model's identity.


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


def first_model(start: Start) -> FirstModel:
    """Reads the files only if they have changed. Once they are gone, the last value stands."""
    source = start.model or start.checkpoint
    assert source
    memo = Memo(source, str(start.config), start.classes, STAGES["adopt"].version)
    if not (memo.holds or (memo.known and start.config and not start.config.exists())):
        if not source.exists():
            raise UserError(f"start: {source} doesn't exist (looked from {Path.cwd()}).")
        found, files = _from_mmdet(start.config, source, start.classes) if start.config else _ours(source)
        memo.keep(asdict(found), stamps(files))
    return FirstModel(**{key: value for key, value in memo.known["value"].items() if key != _FORMAT_1_POINTS})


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
    )
    found = FirstModel(key, mmdet.detector, mmdet.classes, mmdet.recipe, branched=bool(mmdet.branches))
    return found, [checkpoint, *mmdet.config_files]


def _ours(folder: Path) -> tuple[FirstModel, list[Path]]:
    card = Card.read(folder)
    ancestors = {}
    for step in range(card.step):
        other = folder.parent.parent / f"step{step}" / "model"
        superseded = not card.groups[step + 1]  # By a model of the same classes.
        if not superseded and (other / CARD).is_file() and Card.read(other).groups == card.groups[: step + 1]:
            ancestors[str(other)] = _key(other)
    recipe = card.recipe.model_dump(mode="json")
    prototypes, branched = (folder / PROTOTYPES).exists(), bool(card.branches)
    found = FirstModel(_key(folder), card.detector, card.classes, recipe, prototypes, ancestors, branched)
    return found, _files(folder)


def _files(folder: Path) -> list[Path]:
    points = f"{_FORMAT_1_POINTS}.safetensors"
    return [folder / name for name in (CARD, WEIGHTS, PROTOTYPES, points, BRANCHES, STATISTICS)]


def _key(folder: Path) -> str:
    return digest([file_hash(file) for file in _files(folder) if file.exists()])
