"""Two models of finished experiments: their settings, each class's change, and the images behind it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from iodpipe.config.metrics import nearest_metric
from iodpipe.config.scenario import classes_of
from iodpipe.evaluation import bootstrap
from iodpipe.evaluation.matching import Matches
from iodpipe.evaluation.operating_points import OperatingPoints, more_errors
from iodpipe.evaluation.truth import Validation
from iodpipe.inspection import drawing
from iodpipe.messages.errors import UserError, abridged
from iodpipe.messages.printing import print_table
from iodpipe.report.outcome import Outcome
from iodpipe.storage.files import new_folder
from iodpipe.storage.manifest import PUBLISHED, Run, in_store

IMAGES_PER_CLASS, IMAGES_LISTED = 2, 12


@dataclass(frozen=True)
class Side:
    outcome: Outcome
    run: Run

    @staticmethod
    def at(path: Path) -> "Side":
        """A step's folder, or a folder above that holds one method and seed, whose last step is taken."""
        path = path.resolve()
        if not (folder := next((at for at in (path, *path.parents) if (at / PUBLISHED).exists()), None)):
            raise UserError(
                f"{path} is in no finished experiment. Give one such as results/x/best/seed0/step1."
            )
        runs = {}
        for outcome in Outcome.all_of(folder):
            for run in outcome.variant.runs:
                own = folder / outcome.variant.folder / run.folder
                if own.is_relative_to(path) or path.is_relative_to(own):
                    runs[str(own.parent.relative_to(folder))] = Side(outcome, run)
        if len(runs) != 1:
            raise UserError(
                f"{path} holds {abridged(list(runs)) or 'no run'}. Give the folder of one method and seed."
            )
        return runs.popitem()[1]

    @property
    def classes(self) -> list[str]:
        return classes_of(self.outcome.variant.groups[: self.run.step + 1])

    @property
    def settings(self) -> dict[str, Any]:
        """With the method's own under `method`."""
        given = dict(self.outcome.variant.settings)
        (method,) = (one for one in given.pop("methods") if one["name"] == self.run.method)
        del given["seeds"]
        return dict(_flat(given | {"method": method, "seed": self.run.seed, "step": self.run.step}))

    @property
    def validation(self) -> Validation:
        if not self.run.truth:
            raise UserError(
                f"{self.run.folder} has no validation scores. Run {self.outcome.folder.name} once more."
            )
        sources = [in_store(self.outcome.folder, path) for path in self.run.truth]
        return Validation.read(sources, self.outcome.variant.settings["complete_val"])


def _flat(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(one, dict) for one in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, own in value.items():
            yield from _flat(own, f"{key}.{name}".lstrip("."))
    elif value is not None:
        yield key, value


def compare(first: Path, second: Path, metric: str | None, draw: Path | None) -> None:
    a, b = Side.at(first), Side.at(second)
    print(f"A is {a.outcome.folder.name}/{a.run.folder}, and B is {b.outcome.folder.name}/{b.run.folder}.")
    ours, theirs = a.settings, b.settings
    keys = [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
    print_table(["setting", "A", "B"], ([key, ours.get(key), theirs.get(key)] for key in keys), left=range(3))

    own, data = a.validation, b.validation
    shared = pl.col("image").is_in(list(set(own.truth.images["image"]) & set(data.truth.images["image"])))
    if not (truth := data.truth.only(shared)).images.height:
        raise UserError("A and B were scored on different images, so their scores can't be compared.")
    metric, classes = metric or nearest_metric(b.outcome.metric), list(dict.fromkeys(a.classes + b.classes))
    found = [
        side.detections(in_store(one.outcome.folder, one.run.files["detections.parquet"]))
        for side, one in ((own, a), (data, b))
    ]
    matches = [Matches.of(truth, data.scorable(table.rows.filter(shared))) for table in found]
    before, after = (OperatingPoints.of(one, None) for one in matches)
    errors = more_errors(before, after, classes).with_columns(change=pl.col("after") - pl.col("before"))
    errors = errors.filter(pl.col("change") != 0, pl.col("class_name").is_in(classes))

    rows = []
    for name, old, new, low, high in bootstrap.changes(matches[0], matches[1], classes, metric).rows():
        behind = errors.filter(pl.col("change") * (new - old) < 0, class_name=name)
        examples = behind.sort(-pl.col("change").abs(), "image")["image"].head(IMAGES_PER_CLASS)
        scores = (f"{score:.1f}" if name in side.classes else "" for score, side in ((old, a), (new, b)))
        rows.append(
            [name, *scores, f"{new - old:+z.1f}", f"{low:+z.1f} to {high:+z.1f}", ", ".join(examples)]
        )
    print(f"{metric} on the {truth.images.height} validation images that they share, with B's labels:")
    print_table(
        ["class", "A", "B", "change", f"{bootstrap.CONFIDENCE}% interval", "changed most in"],
        rows,
        left=(0, 5),
    )
    if unscored := [name for name in classes if name not in matches[1].by_class]:
        print(f"Those images have no box of {abridged(unscored, 12)}.")

    by_image = errors.group_by("image").agg(pl.col("change").sum(), pl.col("class_name").str.join(", "))
    by_image = (
        by_image.filter(pl.col("change") != 0).sort(-pl.col("change").abs(), "image").head(IMAGES_LISTED)
    )
    print_table(["image", "more errors in B", "in"], by_image.rows(), left=(0, 2))
    if draw:
        with new_folder(draw) as draft:
            for image, name in drawing.file_names(by_image["image"].to_list()).items():
                marks = (
                    drawing.detections(side.kept.filter(image=image), classes) for side in (before, after)
                )
                tiles = [
                    (drawing.drawn(image, own, 640), [title]) for title, own in zip("AB", marks, strict=True)
                ]
                drawing.save(drawing.sheet(tiles, {}), draft / name)
        print(f"{by_image.height} pairs of pictures are in {draw}.")
