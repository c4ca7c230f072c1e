"""Making a model folder for step 0 from a model that exists."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine import ConfigDict

from iodpipe.detectors import folder
from iodpipe.detectors.branched import Branch, Branched, load, save
from iodpipe.detectors.card import PROTOTYPES, STATISTICS, Card, features_file
from iodpipe.detectors.detector import Detector, load_exactly
from iodpipe.detectors.registry import DETECTORS
from iodpipe.exchange.from_mmdet import MMDetModel
from iodpipe.messages.errors import UserError, abridged
from iodpipe.storage.formats import provenance


def from_folder(model: Path, out: Path) -> None:
    card, detector = load(model)
    save(out, card.model_copy(update={"groups": [card.classes]}), detector)
    for file in filter(Path.exists, (features_file(model, PROTOTYPES), model / STATISTICS)):
        shutil.copyfile(file, out / file.name)


def from_mmdet(config: Path, checkpoint: Path, classes: list[str] | None, out: Path) -> None:
    mmdet = MMDetModel.read(config, checkpoint, classes)
    kind = DETECTORS[mmdet.detector]
    card = Card(
        detector=mmdet.detector,
        groups=[mmdet.classes],
        recipe=kind.recipes["small"].overridden(mmdet.recipe),
        assigner=kind.assigners[-1],
        seed=0,
        provenance=provenance(),
        branches=mmdet.branches,
        renumbering=mmdet.renumbering,
    )
    detector = folder.untrained(card)
    load_exactly(detector.model, mmdet.weights, str(checkpoint))
    _require_same_behaviour(detector, card.base_outputs, mmdet, config)
    whole = Branched(detector, [Branch(entry) for entry in card.branches], card)
    load_exactly(whole.branches, mmdet.branch_weights, str(checkpoint))
    save(out, card, detector if card.is_plain else whole)


def _require_same_behaviour(detector: Detector, num_classes: int, mmdet: MMDetModel, file: Path) -> None:
    """Weights can fit a model that reads them differently, as through other anchors. So run both."""
    ours = ConfigDict(detector.mmdet_config(num_classes))
    theirs = ConfigDict(mmdet.model | {"train_cfg": None, "test_cfg": ours.test_cfg})
    changed = abridged(list(_differences(ours, theirs, "model"))) or "settings that ours lacks"
    try:
        same = torch.allclose(_probe(ours, mmdet), _probe(theirs, mmdet), atol=1e-2)
    except (KeyError, TypeError, RuntimeError, AssertionError) as error:
        same, changed = False, f"{changed} ({str(error).splitlines()[0]})"
    if not same:
        raise UserError(
            f"{file} describes a model that iodpipe wouldn't run as mmdet does. Look at {changed}."
        )


@torch.no_grad()
def _probe(config: ConfigDict, mmdet: MMDetModel) -> torch.Tensor:
    """mmdet's boxes and scores on an image of noise, however low the scores."""
    from mmdet.structures import DetDataSample

    config = config.copy()
    config.test_cfg.get("rcnn", config.test_cfg)["score_thr"] = 0
    model = MODELS.build(config).eval()
    model.load_state_dict(mmdet.weights)
    image = torch.randint(256, (3, 256, 320), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    sample = DetDataSample(
        metainfo={"img_shape": (256, 320), "ori_shape": (256, 320), "scale_factor": (1, 1)}
    )
    found = model.test_step({"inputs": [image], "data_samples": [sample]})[0].pred_instances
    return torch.cat([found.bboxes, 100 * found.scores[:, None]], dim=1)


def _differences(ours: Any, theirs: Any, key: str) -> Iterator[str]:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for name in ours.keys() & theirs.keys():
            yield from _differences(ours[name], theirs[name], f"{key}.{name}")
    elif ours != theirs and str(ours).strip("([])") != str(theirs).strip("([])"):
        yield f"{key}, where it has {theirs} and we have {ours}"
