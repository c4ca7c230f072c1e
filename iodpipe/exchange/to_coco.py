"""A table of boxes as COCO JSON, for review in a labelling tool."""

import os
from pathlib import Path

import msgspec
import polars as pl

from iodpipe.data import images, tables


def final_boxes(table: Path) -> tuple[list[str], tables.Table]:
    """All its images, and its boxes without rejected candidates and those that only teach an RPN."""
    boxes = tables.read(table, tables.BOXES)
    wanted = {"kept": True, "role": "target"}
    rows = boxes.rows.filter(*(pl.col(name) == value for name, value in wanted.items() if name in boxes.rows))
    return boxes.rows["image"].unique().sort().to_list(), tables.Table(rows, boxes.classes)


def write_coco(table: Path, out: Path, image_root: Path) -> None:
    """CVAT shows a box's `attributes`."""
    paths, boxes = final_boxes(table)
    rows = boxes.rows
    image_ids, class_ids = (
        {name: index for index, name in enumerate(names, 1)} for names in (paths, boxes.classes)
    )
    x1, y1, x2, y2 = (pl.col(corner).cast(pl.Float64).round(2) for corner in tables.CORNERS)
    width, height = (x2 - x1).round(2), (y2 - y1).round(2)
    annotations = rows.select(
        id=pl.int_range(1, pl.len() + 1),
        image_id=pl.col("image").replace_strict(image_ids, return_dtype=pl.Int64),
        category_id=pl.col("class_name").replace_strict(class_ids, return_dtype=pl.Int64),
        bbox=pl.concat_list(x1, y1, width, height),
        area=(width * height).round(2),
        iscrowd=0,
        attributes=pl.struct(pl.col("score").cast(pl.Float64).round(4), *{"source"} & set(rows.columns)),
    )
    content = {
        "info": {"description": "Boxes whose source is `pseudo` are model-labelled."},
        "licenses": [],
        "images": [
            {
                "id": image_ids[path],
                "file_name": os.path.relpath(path, image_root),
                "width": size[0],
                "height": size[1],
            }
            for path, size in zip(paths, images.sizes(paths), strict=True)
        ],
        "categories": [{"id": index, "name": name} for name, index in class_ids.items()],
        "annotations": annotations.to_dicts(),
    }
    out.write_bytes(msgspec.json.encode(content))
