"""A table of boxes as a YOLO data set that stands alone.

Images are copied and never linked, since Ultralytics rewrites a JPEG that it takes for damaged.
"""

import os
import shutil
from collections import Counter
from pathlib import Path

import polars as pl
import yaml
from PIL import ExifTags, Image

from iodpipe.data import folders, images, pixels, tables
from iodpipe.data.boxes import CLIPPED, HEIGHT, WIDTH, X1, X2, Y1, Y2
from iodpipe.exchange.to_coco import final_boxes
from iodpipe.messages.errors import UserError
from iodpipe.storage.files import new_folder

_IMAGES, _LABELS = "images/train", "labels/train"
_SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png", "BMP": ".bmp", "WEBP": ".webp"}
_SPLITS = f"""\
train: {_IMAGES}
# Scores on the training images say little. Name a folder of other images here.
val: {_IMAGES}
"""


def write_yolo(table: Path, out: Path) -> None:
    """Into a new folder. An image of the table that has no box left gets an empty label file."""
    paths, boxes = final_boxes(table)
    _require_apart(out, paths)
    with new_folder(out) as draft:
        lines = _lines(boxes, paths)
        if not lines:
            raise UserError(f"{table} has no box to train on.")
        stems = dict(zip(paths, _distinct_stems(paths), strict=True))
        for folder in (_IMAGES, _LABELS):
            (draft / folder).mkdir(parents=True)
        copies = images.each(lambda path: _copy_upright(path, draft / _IMAGES, stems[path]), paths)
        for path, stem in stems.items():
            (draft / _LABELS / f"{stem}.txt").write_text(lines.get(path, ""), encoding="utf-8")
        pl.DataFrame({"file": copies, "original": paths}).write_csv(draft / "originals.csv")
        # In quotes, `no` and `1e3` are names to every YAML reader. With no `path`, the folder may move.
        names = yaml.safe_dump(boxes.classes, default_style='"')
        (draft / "data.yaml").write_text(f"{_SPLITS}names:\n{names}", encoding="utf-8")


def _require_apart(out: Path, paths: list[str]) -> None:
    """A data set's folder is read to any depth, so the copies would become part of it."""
    for folder in sorted({Path(path).parent for path in paths}):
        if out.resolve().is_relative_to(folder.resolve()):
            raise UserError(
                f"{out} is inside {folder.resolve()}, which holds your images. Choose another --out."
            )


def _lines(boxes: tables.Table, paths: list[str]) -> dict[str, str]:
    """The text of each image's label file. YOLO has no mark for a crowd or a difficult object."""
    sizes = pl.DataFrame(images.sizes(paths, decode=True), ["width", "height"], orient="row")
    sizes = sizes.with_columns(image=pl.Series(paths, dtype=pl.String))
    rows = boxes.rows.filter(*(~pl.col(name) for name in ("crowd", "difficult") if name in boxes.rows))
    rows = rows.select("image", "class_name", pl.col(tables.CORNERS).cast(pl.Float64))
    rows = rows.join(sizes, on="image", maintain_order="left").with_columns(**CLIPPED)
    fractions = rows.filter(X2 > X1, Y2 > Y1).select(
        "image",
        pl.col("class_name").cast(pl.Enum(boxes.classes)).to_physical(),
        x=(X1 + X2) / 2 / WIDTH,
        y=(Y1 + Y2) / 2 / HEIGHT,
        width=(X2 - X1) / WIDTH,
        height=(Y2 - Y1) / HEIGHT,
    )
    lines: dict[str, str] = {}
    for path, *row in fractions.iter_rows():
        lines[path] = lines.get(path, "") + "{} {:.8f} {:.8f} {:.8f} {:.8f}\n".format(*row)
    return lines


def _distinct_stems(paths: list[str]) -> list[str]:
    """a/1.jpg and b/1.png become 1 and 1-2. They differ even on a disk that ignores case."""
    stems, taken, tries = [], {"classes"}, Counter[str]()  # A classes.txt would be taken for the names.
    for path in paths:
        stem = wanted = folders.composed(Path(path).stem).lstrip(".") or "image"
        while stem.casefold() in taken:
            tries[wanted] += 1
            stem = f"{wanted}-{tries[wanted] + 1}"
        taken.add(stem.casefold())
        stems.append(stem)
    return stems


def _copy_upright(path: str, folder: Path, stem: str) -> str:
    """Gives the copy's name. A file that decoders may read differently is replaced by our pixels of it."""
    with images.opened(path) as image:
        suffix = _SUFFIXES.get(image.format or "")
        is_plain = (
            suffix is not None
            and image.mode in ("RGB", "L")
            and pixels.deep_levels(image) is None
            and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        )
    name = f"{stem}{suffix if is_plain or suffix == '.jpg' else '.png'}"
    if is_plain:
        shutil.copyfile(path, folder / name)
    else:
        Image.fromarray(images.decode(path)).save(folder / name, quality=95, subsampling=0)
    return os.path.join(_IMAGES, name)
