"""YOLO: one text file per image, found from a folder or a list of images."""

import math
import os
import re
from pathlib import Path

import yaml

from iodpipe.config import yaml_files
from iodpipe.data import images
from iodpipe.data.readers.listing import SOURCES, Box, Listing, above, portable
from iodpipe.messages.errors import UserError
from iodpipe.storage.files import read_lines, read_text

NAME_FILES = ["data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names"]
_LABEL = re.compile(rb"(\xef\xbb\xbf)?\s*\d+([ \t]+[-\d.e]+){4}")


def read_folder(folder: Path) -> Listing:
    listing = _read(folder, images.in_folder(folder))
    known = set(listing.files)
    label_folders = {file.parent for image in listing.images for file in _label_files(Path(image))}
    others = (
        file
        for place in sorted(filter(Path.is_dir, label_folders))
        for file in sorted(place.glob("*.[tT][xX][tT]"))
    )
    if orphans := [str(file) for file in others if file not in known and _LABEL.match(file.read_bytes())]:
        heading = (
            f"{len(orphans)} label file(s) have boxes, but no image. Restore the images, or remove these:"
        )
        raise UserError("\n  ".join([heading, *orphans]))
    listing.files += sorted(label_folders)
    listing.files += [Path(path) for path, _, _ in os.walk(folder)]
    return listing


def read_list(path: Path) -> Listing:
    found = [_locate(path, portable(line)) for _, line in read_lines(path)]
    listing = _read(path, list(dict.fromkeys(found)))
    listing.files.append(path)
    return listing


def _locate(image_list: Path, name: Path) -> Path:
    """Darknet's lists, which CVAT writes too, start from a `data` folder that the export doesn't have."""
    here = image_list.parent
    places = [here / name, here.joinpath(*name.parts[1:]), name]
    return Path(os.path.normpath(next((place for place in places if place.is_file()), places[0])))


def _label_files(image: Path) -> list[Path]:
    """Where an image's labels may be: in the `labels` twin of its `images` folder, or beside it."""
    beside = image.with_suffix(".txt")
    head, found, tail = os.path.abspath(beside).rpartition(f"{os.sep}images{os.sep}")
    if not found:
        return [beside]
    twin = os.path.join(head + os.sep, "labels", tail)
    return [Path(twin if image.is_absolute() else os.path.relpath(twin)), beside]


def _read(source: Path, found: list[Path]) -> Listing:
    places = {
        image: [file.with_suffix(suffix) for file in _label_files(image) for suffix in (".txt", ".TXT")]
        for image in found
    }
    files = {image: next(filter(Path.is_file, options), None) for image, options in places.items()}
    if not any(files.values()):
        lack = f"no YOLO label file, such as {places[found[0]][0]}" if found else "no image"
        raise UserError(f"{source} has {lack}, and no VOC XML file. {SOURCES}")
    looked_at: list[Path] = []
    names_file = _names_file(source, found[0], looked_at)
    names = _class_names(names_file)
    if not names:
        raise UserError(f"{names_file} names no class.")
    listing = Listing(classes=list(dict.fromkeys(names.values())), files=looked_at, fractions=True)
    for image, file in files.items():
        listing.images[str(image)] = None
        listing.files += places[image]
        if file:  # An image without one shows no object.
            listing.boxes += [_box(f"{file}, line {n}", line, image, names) for n, line in read_lines(file)]
    return listing


def _names_file(source: Path, image: Path, looked_at: list[Path]) -> Path:
    folders = [_label_files(image)[0].parent, *(above(image, levels) for levels in (1, 2, 3)), source.parent]
    for folder in folders:  # The nearest first: a farther one may belong to another batch.
        for name in NAME_FILES:
            looked_at.append(folder / name)
            if (folder / name).is_file():
                return folder / name
        # Ultralytics names the file after the data set.
        looked_at += [folder, *folder.glob("*.y*ml")]
        named = [
            file
            for file in sorted(folder.glob("*.y*ml"))
            if re.search(r"^names\s*:", read_text(file), re.MULTILINE)
        ]
        if len(named) > 1:
            raise UserError(
                f"{source}: both {named[0]} and {named[1]} name classes. Rename the right one data.yaml."
            )
        if named:
            return named[0]
    raise UserError(
        f"{source}: YOLO labels need their class names. Put one of {', '.join(NAME_FILES)} "
        "beside the labels, or at most two folders above the images."
    )


def _class_names(file: Path) -> dict[str, str]:
    """From a class's number, as text, to its name."""
    if file.suffix not in (".yaml", ".yml"):
        return {str(index): name for index, (_, name) in enumerate(read_lines(file))}
    content = yaml_files.load(read_text(file), file, yaml.BaseLoader)  # All as text: `no` is a fine name.
    names = content.get("names") if isinstance(content, dict) else None
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise UserError(f"{file} must list the classes, as in `names: [cat, dog]`.")
    return {index: names[index].strip() for index in sorted(names, key=lambda index: (len(index), index))}


def _box(place: str, line: str, image: Path, names: dict[str, str]) -> Box:
    try:
        index, *values = map(float, line.split())
    except ValueError:
        values = []
    is_polygon = len(values) >= 6 and len(values) % 2 == 0
    if not (len(values) == 4 or is_polygon) or not all(map(math.isfinite, values)):
        raise UserError(
            f"{place}: {line[:80]!r} must be a class number and either x, y, width and height "
            "or a polygon's points, with spaces between them and points for decimals."
        )
    if (name := names.get(f"{index:g}")) is None:
        raise UserError(f"{place}: class {index:g} has no name. The {len(names)} classes count from 0.")
    if max(values) > 2:
        raise UserError(
            f"{place}: {max(values):g} looks like pixels. YOLO uses fractions of the image's size."
        )
    if is_polygon:
        xs, ys = values[::2], values[1::2]
        return Box(str(image), name, min(xs), min(ys), max(xs), max(ys))
    x, y, width, height = values
    return Box(str(image), name, x - width / 2, y - height / 2, x + width / 2, y + height / 2)
