"""A FaCHD student's iteration: stock parts with live teachers, or ours with its share of the caching."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import ConfigDict

from benchmarks import stock, training
from benchmarks.case import Case, weights_of
from benchmarks.turns import Side, Tick, Timing
from iodpipe.detectors.card import Card
from iodpipe.detectors.registry import DETECTORS
from iodpipe.methods.distillation import cache
from iodpipe.methods.distillation.cross_head import OVERLAP_OF_R2, combine, cross_head_loss
from iodpipe.methods.distillation.student import DRAWN_REGIONS
from iodpipe.methods.distillation.teachers import BEST_REGIONS, Teachers
from iodpipe.methods.distillation.teaching import Teaching
from iodpipe.runtime.hardware import prepare_device
from iodpipe.training.train import Start


def sides(case: Case) -> dict[str, Side]:
    half = len(case.classes) // 2
    old, new = case.model("old", case.classes[:half]), case.model("new", case.classes[half:])
    student, adapt = case.model("student", case.classes), partial(_with_live_teachers, case, old, new)
    return {
        "stock": partial(training.theirs, case, student, False, adapt),
        "stock with bf16": partial(training.theirs, case, student, True, adapt),
        "iodpipe": partial(_ours, case, old, new),
        "caching": partial(_caching, case, old, new),
    }


def with_caching(case: Case, timings: dict[str, Timing]) -> dict[str, Timing]:
    """The cache is filled once, and serves each of the epochs that the recipe gives a student."""
    kind, name = DETECTORS[case.settings.detector], case.settings.recipe
    epochs = kind.recipes[name].overridden(kind.increments.get(name, {})).epochs
    own, caching = timings["iodpipe"], timings.pop("caching")
    return timings | {"iodpipe": own._replace(seconds=own.seconds + caching.seconds / epochs)}


def _cached(case: Case, teachers: Teachers, paths: list[str]) -> Path:
    cache.write(folder := Path(tempfile.mkdtemp(dir=case.folder)), teachers, paths)
    return folder


def _ours(case: Case, old: Path, new: Path, tick: Tick) -> None:
    targets = _cached(case, Teachers.load(old, new, prepare_device()), case.paths)
    training.ours(case, Start(old), Teaching(new, 1, [targets]), tick)


def _caching(case: Case, old: Path, new: Path, tick: Tick) -> None:
    teachers = Teachers.load(old, new, prepare_device())
    while True:
        for paths in np.reshape(case.paths, (-1, case.settings.train.batch_size)).tolist():
            _cached(case, teachers, paths)
            tick()


def _with_live_teachers(case: Case, old_folder: Path, new_folder: Path, student: Any) -> None:
    from mmdet.registry import MODELS
    from mmdet.structures.bbox import bbox2roi, bbox_overlaps

    def load(folder: Path) -> Any:
        config = stock.config_of(
            case.settings, Card.read(folder).classes, case.source, case.source, case.folder
        )
        model = MODELS.build(ConfigDict(config.model))
        model.load_state_dict(weights_of(folder))
        return model.to(next(student.parameters()).device).eval().requires_grad_(False)

    def pooled(pyramid: Any, rois: torch.Tensor) -> torch.Tensor:
        extractor = student.roi_head.bbox_roi_extractor
        return extractor(pyramid[: extractor.num_inputs], rois)

    def classified(model: Any, features: torch.Tensor) -> torch.Tensor:
        return model.roi_head.bbox_head(features)[0].float().log_softmax(-1)

    def loss(images: torch.Tensor, samples: list[Any]) -> dict[str, Any]:
        pyramid = extract(images)
        student.extract_feat = lambda _: pyramid
        with torch.no_grad():
            seen = old.extract_feat(images)
            best = [found.bboxes[:BEST_REGIONS] for found in old.rpn_head.predict(seen, samples)]
            drawn = [boxes[torch.randperm(len(boxes))[:DRAWN_REGIONS]] for boxes in best]
            pairs = zip(drawn, samples, strict=True)
            in_r2 = (
                torch.cat(
                    [bbox_overlaps(boxes, sample.gt_instances.bboxes).amax(1) for boxes, sample in pairs]
                )
                > OVERLAP_OF_R2
            )
            rois = bbox2roi(drawn)
            target = combine(
                classified(old, pooled(seen, rois)),
                classified(new, pooled(new.extract_feat(images), rois)),
                in_r2,
            )
        features = pooled(pyramid, rois)
        crossed = combine(classified(old, features), classified(new, features), in_r2)
        total, count = cross_head_loss(target, crossed, torch.ones_like(in_r2))
        return own_loss(images, samples) | {"loss_distill": total / count}

    old, new, extract, own_loss = load(old_folder), load(new_folder), student.extract_feat, student.loss
    student.loss = loss
