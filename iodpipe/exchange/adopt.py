"""Making a model folder for step 0 from a model that exists."""

import shutil
from pathlib import Path

from iodpipe.detectors import branch_backbone, folder
from iodpipe.detectors.branched import Branch, Branched, load, save
from iodpipe.detectors.card import PROTOTYPES, STATISTICS, Card, features_file
from iodpipe.detectors.registry import DETECTORS
from iodpipe.detectors.weights import load_exactly
from iodpipe.exchange import from_mmdet, from_transformers, from_ultralytics
from iodpipe.exchange.imported import Imported
from iodpipe.storage.formats import provenance


def from_folder(model: Path, out: Path) -> None:
    card, detector = load(model)
    save(out, card.model_copy(update={"groups": [card.classes]}), detector)
    for file in filter(Path.exists, (features_file(model, PROTOTYPES), model / STATISTICS)):
        shutil.copyfile(file, out / file.name)


def read(source: Path, library: str | None, config: Path | None, classes: list[str] | None) -> Imported:
    """With a `config`, the library is mmdet."""
    if config:
        return from_mmdet.read(config, source, classes)
    return (from_transformers if library == "transformers" else from_ultralytics).read(source)


def from_library(model: Imported, source: Path, out: Path) -> None:
    kind = DETECTORS[model.detector]
    card = Card(
        detector=model.detector,
        groups=[model.classes],
        recipe=kind.recipes["small"].overridden(model.recipe),
        assigner=kind.assigners[-1],
        seed=0,
        provenance=provenance(),
        branches=model.branches,
        branch_backbone=model.branch_backbone,
        renumbering=model.renumbering,
    )
    detector = folder.untrained(card)
    load_exactly(detector.model, model.weights, str(source))
    backbone = branch_backbone.build(card.branch_backbone) if card.branch_backbone else None
    if backbone:
        load_exactly(backbone.model, model.backbone_weights, str(source))
    whole = Branched(detector, [Branch(entry) for entry in card.branches], card, backbone)
    load_exactly(whole.branches, model.branch_weights, str(source))
    save(out, card, detector if card.is_plain else whole)
