"""LabelMe and X-AnyLabeling: one JSON file per image."""

import math
from collections import Counter
from pathlib import Path

import msgspec

from iodpipe.data.folders import composed
from iodpipe.data.readers.listing import Box, Listing, by_stem, portable, stated_size
from iodpipe.messages.errors import UserError, abridged
from iodpipe.storage.files import read_text

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = "polygon"
    difficult: bool | None = False


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def read(files: list[Path], pictures: list[Path]) -> Listing:
    listing, skipped, strays = Listing(files=list(files)), Counter[str](), []
    named = by_stem(pictures)
    for file in files:
        options = named.get(composed(file.stem), [])
        if not (options := [at for at in options if at.parent == file.parent] or options):
            strays.append(str(file))
            continue
        if len({at.parent for at in options}) > 1:
            raise UserError(
                f"{file} could be of {abridged(list(map(str, options)))}. Put it beside its image."
            )
        try:
            content = msgspec.json.decode(read_text(file), type=_File, strict=False)
        except msgspec.DecodeError as error:
            raise UserError(f"{file} is not a valid LabelMe file: {error}.") from None
        image = str(max(options, key=lambda at: at.name == portable(content.image_path or "").name))
        listing.images[image] = stated_size(content.image_width, content.image_height)
        for shape in content.shapes:
            if shape.shape_type not in _WITHOUT_AREA and len(shape.points) > 1:
                name = composed(str(shape.label).strip())
                listing.boxes.append(
                    Box(image, name, *_corners(shape, file), difficult=bool(shape.difficult))
                )
            else:
                skipped[str(shape.shape_type)] += 1
    listing.classes = sorted({box.class_name for box in listing.boxes})
    listing.note_unlabelled(pictures, "JSON")
    listing.notes += [
        f"{count} shape(s) of the type {kind} have no area, and are left out."
        for kind, count in skipped.items()
    ]
    listing.notes += [f"{abridged(strays, 3)} belong to no image, and aren't read."] * bool(strays)
    return listing


def _corners(shape: _Shape, file: Path) -> tuple[float, float, float, float]:
    xs, ys = zip(*shape.points, strict=True)
    if not math.isfinite(sum(xs) + sum(ys)):
        raise UserError(
            f"{file}: a shape of {shape.label} has the points {shape.points}. They must be finite."
        )
    if shape.shape_type == "circle":
        radius = math.dist(*shape.points[:2])
        return xs[0] - radius, ys[0] - radius, xs[0] + radius, ys[0] + radius
    return min(xs), min(ys), max(xs), max(ys)
