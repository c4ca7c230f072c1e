"""Drawing boxes on images, and laying pictures out on a sheet."""

import colorsys
import functools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from PIL import ExifTags, Image, ImageDraw, ImageFont

from iodpipe.data import images
from iodpipe.data.tables import CORNERS
from iodpipe.messages.errors import UserError

Colour = tuple[int, ...]
_MARGIN, _LINE = 8, 18
_SHEET_MARK = "iodpipe inspect --sheet"


class Mark(NamedTuple):
    box: tuple[float, float, float, float]
    text: str
    colour: Colour
    dashed: bool = False
    stressed: bool = False


def detections(rows: pl.DataFrame, classes: list[str]) -> list[Mark]:
    """In one colour for each class. Successive hues are a golden section apart."""
    marks = []
    for name, score, *box in rows.sort("score").select("class_name", "score", *CORNERS).iter_rows():
        colour = colorsys.hsv_to_rgb(classes.index(name) * 0.618 % 1, 0.6, 1)
        marks.append(Mark(tuple(box), f"{name} {score:.2f}", tuple(round(255 * part) for part in colour)))
    return marks


def drawn(source: str | np.ndarray, marks: Iterable[Mark], long_side: int | None = None) -> Image.Image:
    """Later marks lie on top."""
    picture = Image.fromarray(images.decode(source) if isinstance(source, str) else source)
    scale = (long_side or max(picture.size)) / max(picture.size)
    picture = picture.resize([max(1, round(side * scale)) for side in picture.size], Image.Resampling.BICUBIC)
    marks = [mark._replace(box=tuple(scale * np.array(mark.box))) for mark in marks]
    for mark in marks:
        _outline(ImageDraw.Draw(picture), mark, max(2, max(picture.size) // 400))
    _write_names(picture, marks)
    return picture


def _outline(pen: ImageDraw.ImageDraw, mark: Mark, thickness: int) -> None:
    x1, y1, x2, y2 = mark.box
    if mark.stressed:
        for colour, gap in (("black", 3 * thickness), ("white", 2 * thickness)):
            pen.rectangle((x1 - gap, y1 - gap, x2 + gap, y2 + gap), outline=colour, width=gap + thickness)
    if not mark.dashed:
        return pen.rectangle(mark.box, outline=mark.colour, width=thickness)
    for start, stop in pairwise([(x1, y1), (x2, y1), (x2, y2), (x1, y2), (x1, y1)]):
        dashes = int(min(200, max(2, math.dist(start, stop) / (4 * thickness))))
        for ends in np.linspace(start, stop, 2 * dashes).reshape(-1, 4):
            pen.line(ends.tolist(), mark.colour, thickness)
    return None


def _write_names(picture: Image.Image, marks: list[Mark]) -> None:
    """Above, below or inside each box. A name that would hide another, or an object, is left out."""
    pen, font = ImageDraw.Draw(picture), _font(max(10, max(picture.size) // 60))
    names: list[tuple[float, ...]] = []
    # The middle of each box, but for the large ones, of which a name hides little.
    boxes = np.array([mark.box for mark in marks]).reshape(-1, 2, 2)
    cores = (boxes + boxes.mean(axis=1, keepdims=True)).reshape(-1, 4)[
        np.ptp(boxes, axis=1)[:, 1] < 8 * font.size
    ] / 2
    for mark in reversed(marks):
        (x1, y1, _, y2), width, height = mark.box, pen.textlength(mark.text, font) + 4, font.size + 3
        left = max(0, min(x1, picture.width - width))
        for top in (y1 - height, y2, y1):
            place, errors = (
                (left, top, left + width, top + height),
                [] if mark.stressed else [*names, *cores],
            )
            if 0 <= top <= picture.height - height and not any(_collide(place, other) for other in errors):
                names.append(place)
                pen.rectangle(place, mark.colour)
                pen.text((left + 2, top), mark.text, "black", font)
                break


def _collide(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    return all(one[axis] < other[axis + 2] and other[axis] < one[axis + 2] for axis in (0, 1))


def file_names(paths: Sequence[str]) -> dict[str, str]:
    """For drawings: the files' own names and subfolders, with .jpg or .mp4 added to those that lack it."""
    root = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths]) if paths else ""
    names = {path: os.path.relpath(path, root) for path in paths}
    taken = set(names.values())
    for path, name in names.items():
        suffixes = (".mp4",) if images.is_video(path) else (".jpg", ".jpeg")
        if not name.lower().endswith(suffixes):
            while name in taken:
                name += suffixes[0]
            taken.add(name)
            names[path] = name
    return names


def save(picture: Image.Image, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    picture.save(file, quality=90)


def save_sheet(page: Image.Image, file: Path) -> None:
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = _SHEET_MARK
    page.save(file, exif=exif)


def is_sheet(file: Path) -> bool:
    with suppress(UserError), images.opened(str(file)) as image:
        return image.getexif().get(ExifTags.Base.Software) == _SHEET_MARK
    return False


def sheet(
    tiles: Sequence[tuple[Image.Image, list[str]]], legend: Mapping[str, Colour], columns: int = 4
) -> Image.Image:
    """Pictures with their captions' lines, under a legend."""
    width, height = (max(picture.size[axis] for picture, _ in tiles) + _MARGIN for axis in (0, 1))
    height += _LINE * max(len(lines) for _, lines in tiles) + _MARGIN
    columns, top, font = min(columns, len(tiles)), _LINE + 2 * _MARGIN, _font(13)
    page = Image.new(
        "RGB", (max(600, columns * width + _MARGIN), top + -(-len(tiles) // columns) * height), "white"
    )
    pen, left = ImageDraw.Draw(page), float(_MARGIN)
    for name, colour in legend.items():
        pen.rectangle((left, _MARGIN, left + 14, _MARGIN + 14), colour, "grey")
        pen.text((left + 20, _MARGIN), name, "black", font)
        left += pen.textlength(name, font) + 44
    for index, (picture, lines) in enumerate(tiles):
        x, y = _MARGIN + index % columns * width, top + index // columns * height
        page.paste(picture, (x, y))
        for number, line in enumerate(lines):
            while pen.textlength(line, font) > width - _MARGIN:
                line = f"{line[:-2]}…"
            pen.text((x, y + picture.height + 2 + number * _LINE), line, "#555" if number else "black", font)
    return page


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """matplotlib's, which has more scripts than Pillow's own."""
    package = find_spec("matplotlib")
    assert package and package.origin
    return ImageFont.truetype(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
