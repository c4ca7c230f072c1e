"""Each class's score threshold for production, and what a model finds and confuses at those thresholds."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from iodpipe.config.views import CONFIDENT, USUAL_OUTPUT
from iodpipe.data.overlap import OTHER, SAME_OBJECT_IOU, iou_of_pair
from iodpipe.evaluation.matching import Matches

FOLDS = 5
CURVE_POINTS = 51


def best_threshold(
    scores: np.ndarray, hits: np.ndarray, objects: int, precision: float | None
) -> float | None:
    """For the best F1, or the most recall at a `precision`. If no cut reaches that, the most precise.

    `scores` are in falling order. The threshold lies halfway to the next lower one.
    """
    if not hits.any():
        return None
    right, lower = hits.cumsum(), np.r_[scores[1:], min(scores[-1], USUAL_OUTPUT.min_score)]
    kept = np.arange(1, len(hits) + 1)
    merit = (
        right / (kept + objects)
        if precision is None
        else np.where(right / kept >= precision, 1 + right, right / kept)
    )
    at = np.where(np.r_[scores[:-1] > scores[1:], True], merit, -1).argmax()
    return float(scores[at] + lower[at]) / 2


@dataclass(frozen=True)
class OperatingPoints:
    thresholds: dict[str, float]
    """Of the classes that have a hit."""
    kept: pl.DataFrame
    """The detections that pass a threshold which their own image had no part in choosing."""
    matches: Matches

    @staticmethod
    def of(matches: Matches, precision: float | None) -> "OperatingPoints":
        thresholds, found = {}, matches.at_half
        kept = [
            found.filter(~pl.col("class_name").is_in(list(matches.by_class)), pl.col("score") >= CONFIDENT)
        ]
        for name, own in matches.by_class.items():
            rows = own.at_half
            scores, hits = rows["score"].to_numpy(), rows["hit"].to_numpy()
            folds, of_objects = (table["image_id"].to_numpy() % FOLDS for table in (rows, own.objects))
            if (whole := best_threshold(scores, hits, len(of_objects), precision)) is not None:
                thresholds[name] = whole
            for fold in range(FOLDS):
                rest = folds != fold
                cut = best_threshold(scores[rest], hits[rest], (of_objects != fold).sum(), precision)
                kept.append(rows.filter(~rest & (scores >= (cut or CONFIDENT))))
        return OperatingPoints(thresholds, pl.concat(kept), matches)

    def per_class(self) -> pl.DataFrame:
        """From 0 to 100. `curve` is the best precision at each of so many recalls from 0 to 1, or above."""
        rows, kept = [], self.kept.partition_by("class_name", as_dict=True)
        for name, own in self.matches.by_class.items():
            hits, right = kept.get((name,), self.kept.clear())["hit"], own.at_half["hit"].cum_sum().to_numpy()
            precision, recall = right / np.arange(1, len(right) + 1), right / own.objects.height
            curve = [100 * precision[recall >= at].max(initial=0) for at in np.linspace(0, 1, CURVE_POINTS)]
            shares = (
                100 * hits.sum() / count if count else None for count in (len(hits), own.objects.height)
            )
            rows.append((name, self.thresholds.get(name), *shares, curve))
        numbers = dict.fromkeys(["threshold", "precision", "recall"], pl.Float64)
        return pl.DataFrame(
            rows, {"class_name": pl.String, **numbers, "curve": pl.List(pl.Float32)}, orient="row"
        )

    def confusion(self) -> pl.DataFrame:
        """`count` for each pair of a `truth` and a `found` class. Null is the background."""
        objects, found = self.matches.objects.with_row_index("object"), self.kept.with_row_index("box")
        pairs = objects.join(found, on="image", suffix=OTHER).with_columns(iou=iou_of_pair())
        pairs = pairs.filter(pl.col("iou") >= SAME_OBJECT_IOU).sort(
            "hit",
            pl.col("class_name") == pl.col(f"class_name{OTHER}"),
            "iou",
            descending=True,
            maintain_order=True,
        )
        partner: dict[int, int] = {}
        used = set()
        for index, box in pairs.select("object", "box").iter_rows():
            if index not in partner and box not in used:
                partner[index] = box
                used.add(box)
        names = found["class_name"].to_list()
        rows = [
            (name, names[partner[at]] if at in partner else None)
            for at, name in enumerate(objects["class_name"])
        ]
        rows += [(None, name) for box, name in enumerate(names) if box not in used]
        table = pl.DataFrame(rows, {"truth": pl.String, "found": pl.String}, orient="row")
        return table.group_by("truth", "found", maintain_order=True).len("count")

    def errors(self, classes: list[str]) -> pl.DataFrame:
        """`image`, `class_name` and `errors`: the missed objects of `classes`, and all false boxes."""
        own = pl.col("class_name").is_in(classes)
        rows = [
            self.matches.objects.filter(own).select("image", "class_name", errors=1),
            self.kept.filter(own | ~pl.col("hit")).select(
                "image", "class_name", errors=1 - 2 * pl.col("hit").cast(pl.Int32)
            ),
        ]
        return pl.concat(rows).group_by("image", "class_name", maintain_order=True).sum()


def more_errors(before: OperatingPoints, after: OperatingPoints, classes: list[str]) -> pl.DataFrame:
    """`image`, `class_name`, and its errors `before` and `after`."""
    first, second = (
        before.errors(classes).rename({"errors": "before"}),
        after.errors(classes).rename({"errors": "after"}),
    )
    return (
        first.join(second, on=["image", "class_name"], how="full", coalesce=True)
        .fill_null(0)
        .sort("image", "class_name")
    )
