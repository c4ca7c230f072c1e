"""Making one model folder of a model and a step's new detector."""

import shutil
from pathlib import Path

import polars as pl
import torch
from torch import Tensor

from iodpipe.config.recipes import Recipe
from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.detectors import branch_backbone, branched, folder
from iodpipe.detectors.branched import Branch, Branched, Model
from iodpipe.detectors.card import HISTORY, STATISTICS, BranchCard, Card
from iodpipe.detectors.detector import Detector
from iodpipe.detectors.foreign import Foreign
from iodpipe.detectors.imagenet import imagenet_file
from iodpipe.detectors.weights import load_exactly
from iodpipe.inference.detect import detect_with
from iodpipe.messages.errors import UserError, abridged
from iodpipe.messages.progress import log
from iodpipe.methods.branches import evidence, fitting
from iodpipe.methods.branches.statistics import Described, Statistics, describe
from iodpipe.methods.pseudo_labels.risk import FEWEST_OBJECTS, believed
from iodpipe.storage.formats import provenance


def add_backbone(source: Path, recipe: Recipe, pretrained: Path | None, out: Path) -> None:
    """Any statistics are of another backbone, and are left out."""
    if Card.read(source).branches:
        raise UserError(f"{source} has branches already, which don't run on that backbone.")
    shutil.copytree(source, out, dirs_exist_ok=True, ignore=shutil.ignore_patterns(STATISTICS))
    branch_backbone.add(
        out, recipe, pretrained or (imagenet_file(recipe.weights) if recipe.weights else None)
    )


def add_statistics(source: Path, labels: pl.DataFrame, out: Path) -> None:
    """The same model, with the statistics of each class that has real boxes, for later junctions."""
    card, whole = branched.load(source)
    real = labels.filter(pl.col("class_name").is_in(card.classes), source="annotation")
    if real.is_empty():
        raise UserError(f"The labels have no real box of a class that {source} knows.")
    shutil.copytree(source, out, dirs_exist_ok=True)
    Statistics.read(source).completed(describe(whole, real, card.classes), len(card.classes)).write(out)


def join(
    previous: Path,
    added: Path,
    labels: pl.DataFrame | None,
    out: Path,
    candidates: pl.DataFrame | None = None,
) -> None:
    """With the `labels` that `added` trained on, it gets a junction. Without, the boxes are only pooled.

    `candidates` are the previous model's boxes in those images, which spare running it again.
    """
    (old_card, old), (own, weights) = branched.load(previous), folder.read(added)
    new = [name for name in own.classes if name not in old_card.classes]
    card = old_card.model_copy(
        update={"groups": [*old_card.groups, new], "provenance": own.provenance | {"join": provenance()}}
    )
    if not own.is_plain:
        raise UserError(f"{added} must be a model without branches.")
    if card.branch_backbone and labels is None:
        raise UserError(f"{previous} has a backbone for its branches, so only `best` can add to it.")
    # All that share a backbone see one image, at the size that the newest has trained on.
    shared = branched.backbone_of(old)
    shared.recipe = shared.recipe.model_copy(
        update=own.recipe.model_dump(include={"image_size", "short_side"})
    )
    card = card.model_copy(update={"branch_backbone" if card.branch_backbone else "recipe": shared.recipe})
    joiner = _Joiner(card, old, own, weights)
    if labels is not None:
        if lacking := sorted(set(own.classes) - set(labels.filter(source="annotation")["class_name"])):
            raise UserError(f"The labels have no real box of {abridged(lacking)}. Give those of {added}.")
        joiner.measure(Statistics.read(previous), labels, candidates).write(out)
    elif new != own.classes:
        raise UserError(f"{added} has classes of {previous} too. Give --labels, to judge which is better.")
    relearned = joiner.improved(labels) if labels is not None and new != own.classes else []
    branched.save(out, *joiner.joined([name for name in own.classes if name in new + relearned]))
    if (added / HISTORY).exists():
        shutil.copyfile(added / HISTORY, out / HISTORY)


class _Joiner:
    def __init__(self, card: Card, old: Model, own: Card, weights: dict[str, Tensor]) -> None:
        self.card, self.old, self.own, self.weights = card, old, own, weights
        self.old_classes = card.classes[: len(card.classes) - len(card.groups[-1])]
        self.measured: tuple[Described, Statistics, Statistics] | None = None

    def measure(
        self, stored: Statistics, labels: pl.DataFrame, candidates: pl.DataFrame | None
    ) -> Statistics:
        """Gives the statistics to store, which come from real boxes alone.

        For this step's junction, an old class that has none takes them from its sure pseudo-labels.
        """
        classes, names = self.card.classes, pl.col("class_name")
        own = labels.filter(names.is_in(self.own.classes), source="annotation")
        boxes = describe(self.old, own, classes, detect=candidates is None)
        if candidates is not None:
            best = dict(candidates.group_by("class_name").agg(pl.col("score").max()).rows())
            boxes.best_scores.add_(torch.tensor([best.get(name, 0) for name in classes]))
        real = every = stored.completed(boxes, len(classes))
        unknown = [name for index, name in enumerate(classes) if index not in real.known]
        sure = believed(labels).filter(names.is_in(unknown), pl.len().over(names) >= FEWEST_OBJECTS)
        if not sure.is_empty():
            every = real.completed(describe(self.old, sure, classes), len(classes))
        self.measured = boxes, every, real
        return real

    def improved(self, labels: pl.DataFrame) -> list[str]:
        """The old classes that do better with the branch, on images that it hasn't trained on."""
        images = evidence.held_back(labels, self.old_classes)
        before, after = (
            detect_with(*self.joined(classes), images.to_list(), USUAL_OUTPUT).rows
            for classes in (self.card.groups[-1], self.own.classes)
        )
        real = labels.filter(pl.col("image").is_in(images.implode()), source="annotation")
        better = evidence.improved(real, before, after, self.old_classes)
        log.info(
            f"On {len(images)} held-back images, the branch improves {abridged(better) or 'no old class'}"
        )
        return better

    def joined(self, classes: list[str]) -> tuple[Card, Model]:
        """The old model, and a branch with these of the added detector's classes."""
        if not classes:
            return self.card, self.old
        base, shared = branched.base_of(self.old), branched.backbone_of(self.old)
        entry = BranchCard(
            detector=self.own.detector,
            recipe=self.own.recipe,
            old_classes=len(self.old_classes),
            classes=[self.card.classes.index(name) for name in classes],
            shared_stages=0 if isinstance(shared, Foreign) else _shared_stages(shared, self.weights),
            gated=self.measured is not None,
        )
        branch = Branch(entry)
        weights = {key: self.weights[key] for key in branch.detector.model.state_dict()}
        if classes != self.own.classes:
            rows = [self.own.classes.index(name) for name in classes]
            weights |= {key: weights[key][rows] for key in branch.detector.class_outputs}
        load_exactly(branch.detector.model, weights, "The added model")
        if branch.junction and self.measured:
            boxes, every, real = self.measured
            fitting.fit_gate(
                branch.junction, boxes.only(torch.isin(boxes.classes, branch.classes)), every, real.known
            )
            fitting.fit_arbiter(branch.junction, every)
        earlier = list(self.old.branches) if isinstance(self.old, Branched) else []
        card = self.card.model_copy(update={"branches": [*self.card.branches, entry]})
        return card, Branched(base, [*earlier, branch], card, None if shared is base else shared)


def _shared_stages(base: Detector, weights: dict[str, Tensor]) -> int:
    """How many of the first stages have the same `weights` as the base model's. The stem is in the first."""
    backbone = base.model.backbone
    changed = {
        key.split(".")[0]
        for key, weight in backbone.state_dict().items()
        if not weight.cpu().equal(weights.get(f"backbone.{key}", torch.empty(0)))
    }
    stages = backbone.res_layers
    return min((stages.index(name) if name in stages else 0 for name in changed), default=len(stages))
