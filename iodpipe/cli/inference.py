"""Commands that run a model over images."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from iodpipe.cli.parameters import Images, Model, OutFile, Shard, mapping, part_of, require_replaceable
from iodpipe.files import new_folder
from iodpipe.progress import log


def label(
    model: Model,
    images: Images,
    out: OutFile,
    views: Annotated[str, Option(help="Overrides of PseDet's six views: '{scales: [1]}'.")] = "{}",
    skip: Annotated[list[Path] | None, Option(help="Images that the model has labelled already.")] = None,
    step: Annotated[int | None, Option(min=0, help="For the column `step`. [default: the model's]")] = None,
    shard: Shard = (0, 1),
) -> None:
    """Find candidates for pseudo-labels, with test-time augmentation."""
    from iodpipe.config.methods import Views
    from iodpipe.data import tables
    from iodpipe.data.images import listed

    require_replaceable(out, images, *skip or [])
    settings = Views.parse(mapping(views, "--views"), "--views")
    paths = part_of(sorted(set(listed(images)).difference(*map(listed, skip or []))), shard)

    from iodpipe.inference.detect import detect

    found = detect(model, paths, settings)
    rows = found.rows if step is None else found.rows.with_columns(step=step)
    tables.write(out, tables.shaped(rows, tables.CANDIDATES), found.classes)


def predict(
    model: Model,
    images: Annotated[
        list[Path], Argument(help="Images, folders of them, or tables with an `image` column.")
    ],
    out: OutFile,
    draw: Annotated[Path | None, Option(help="Also draw the boxes, into this new folder.")] = None,
    draw_over: Annotated[float, Option(min=0, max=1, help="The lowest score that is drawn.")] = 0.3,
    shard: Shard = (0, 1),
) -> None:
    """Detect objects, keeping what evaluation keeps: the best 100 boxes over 0.05 in each image."""
    import polars as pl

    from iodpipe.config.methods import USUAL_OUTPUT
    from iodpipe.data import tables
    from iodpipe.data.images import listed

    require_replaceable(out, *images)
    paths = part_of(list(dict.fromkeys(path for source in images for path in listed(source))), shard)
    with new_folder(draw) if draw else nullcontext() as pictures:
        from iodpipe import drawing
        from iodpipe.inference.detect import detect

        found = detect(model, paths, USUAL_OUTPUT)
        if pictures:
            shown = found.rows.filter(pl.col("score") >= draw_over).partition_by("image", as_dict=True)
            marks = (
                drawing.detections(shown.get((path,), found.rows.clear()), found.classes) for path in paths
            )
            drawing.save_all(map(drawing.drawn, paths, marks), paths, pictures)
    tables.write(out, found.rows.select(*tables.BOXES), found.classes)
    log.info(f"{found.rows.height} boxes in {len(paths)} images")


def gather(
    parts: Annotated[list[Path], Argument(help="One model's tables from `predict`.")], out: OutFile
) -> None:
    """Join detections. An image that is in several tables is taken from the first."""
    import polars as pl

    from iodpipe.data import tables

    require_replaceable(out, *parts)
    found = [tables.read(part, tables.BOXES) for part in parts]
    rows = pl.concat(table.rows.with_columns(part=index) for index, table in enumerate(found))
    rows = rows.filter(pl.col("part") == pl.col("part").min().over("image")).drop("part")
    tables.write(out, rows.sort("image", maintain_order=True), found[0].classes)
