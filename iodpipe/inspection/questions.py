"""What `inspect` can say of a dump, each answer as a table."""

from pathlib import Path

import polars as pl

from iodpipe.data import tables
from iodpipe.data.overlap import SAME_OBJECT_IOU, overlapping
from iodpipe.inspection.dump import Dump, Filter
from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import log


def per_class(dump: Dump, wanted: Filter) -> pl.DataFrame:
    """`mean_q` is of the kept candidates, and `model` is the step whose model supplied them."""
    sums = [pl.len().alias("rows"), pl.col("threshold", "quality").cast(pl.Float64).mean()]
    groups = pl.concat(
        wanted.apply(part)
        .group_by("class_name", "source", "kept", "step")
        .agg(sums)
        .collect(engine="streaming")
        for part in dump.parts()
    )
    rows, real = pl.col("rows"), pl.col("source") == "annotation"

    def mean(column: str, among: pl.Expr) -> pl.Expr:
        return (
            (pl.col(column) * rows).filter(among).sum()
            / rows.filter(among & pl.col(column).is_not_null()).sum()
        ).fill_nan(None)

    found = groups.group_by("class_name").agg(
        real=rows.filter(real).sum(),
        candidates=rows.filter(~real).sum(),
        kept=rows.filter(~real & pl.col("kept")).sum(),
        threshold=mean("threshold", ~real),
        mean_q=mean("quality", ~real & pl.col("kept")),
        model=pl.col("step")
        .filter(~real)
        .drop_nulls()
        .unique()
        .sort()
        .cast(pl.String)
        .str.join(" ")
        .replace("", None),
    )
    return _in_learning_order(found, dump, wanted).with_columns(
        pl.col("real", "candidates", "kept").fill_null(0)
    )


def differing_rows(first: Dump, second: Dump, wanted: Filter) -> pl.DataFrame:
    """Both dumps' labels, with the `side` that each is on, and whether the other `shares` its object."""
    ours, theirs = (
        wanted.apply(dump.boxes()).filter("kept").select(*tables.BOXES, "source").collect()
        for dump in (first, second)
    )
    return pl.concat(
        rows.with_columns(side=pl.lit(side), shared=overlapping(rows, others, SAME_OBJECT_IOU, "class_name"))
        for side, rows, others in (("first", ours, theirs), ("second", theirs, ours))
    )


def difference(first: Dump, second: Dump, wanted: Filter) -> pl.DataFrame:
    sides = {side: pl.col("side") == side for side in ("first", "second")}
    found = (
        differing_rows(first, second, wanted)
        .group_by("class_name")
        .agg(
            **{side: on.sum() for side, on in sides.items()},
            **{f"only_{side}": (on & ~pl.col("shared")).sum() for side, on in sides.items()},
        )
    )
    return _in_learning_order(found, first, wanted).fill_null(0)


def against_truth(dump: Dump, sources: list[Path], wanted: Filter) -> pl.DataFrame:
    """On the dump's images, for the classes that it speaks for, even if it has no box of one."""
    from iodpipe.evaluation.diagnostics import label_quality
    from iodpipe.evaluation.truth import Validation, with_its_images

    data, parts = Validation.read(sources), dump.parts()
    whole, known = pl.concat(parts), data.truth.images["image"].implode()
    images = Filter(image=wanted.image).apply(whole).select("image").unique().collect()
    if 0 < (own := images.filter(pl.col("image").is_in(known))).height < images.height:
        log.info(f"{images.height - own.height} of its images aren't in --truth, and aren't scored.")
        whole, images = whole.join(own.lazy(), on="image", how="semi"), own
    real = pl.col("source") == "annotation"
    rows = wanted.apply(whole).filter(~real).select(*tables.BOXES, "kept").collect()
    annotated = set(whole.filter(real).select("class_name").unique().collect().to_series())
    asked = [name for name in wanted.classes or dump.classes if name not in annotated]
    if not (names := list(dict.fromkeys([*asked, *rows["class_name"].unique()]))):
        raise UserError(f"{dump.file} has no pseudo-label or detection to hold against the truth.")
    if set(names).isdisjoint(data.truth.boxes["class_name"]):
        raise UserError(f"--truth has no box of any class that {dump.file} has candidates of.")

    seen = data.truth.only(
        pl.col("image").is_in(with_its_images(images, data.truth, dump.file)["image"].implode())
    )
    quality = label_quality(data.scorable(with_its_images(rows, data.truth, dump.file)), seen)
    found = pl.DataFrame({"class_name": names}).join(quality, on="class_name", how="left")
    return _in_learning_order(found, dump, wanted).join(
        found, on="class_name", how="semi", maintain_order="left"
    )


def _in_learning_order(found: pl.DataFrame, dump: Dump, wanted: Filter) -> pl.DataFrame:
    """With a row for a class that has no box, which is worth seeing, unless the filter is what hid it."""
    present = set(found["class_name"])
    names = dict.fromkeys([*dump.classes, *sorted(present)])
    listed = [name for name in names if name in present or name in wanted.classes or wanted == Filter()]
    order = pl.DataFrame({"class_name": listed}, {"class_name": pl.String})
    return order.join(found, on="class_name", how="left", maintain_order="left")
