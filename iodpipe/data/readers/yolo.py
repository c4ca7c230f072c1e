"""YOLO: one text file per image, found from folders or lists of images."""

import math
import os
import re
from collections import Counter, defaultdict
from functools import lru_cache
from pathlib import Path

from iodpipe.data import folders, images
from iodpipe.data.readers import exports, yolo_rows
from iodpipe.data.readers.listing import SOURCES, Box, Listing, portable
from iodpipe.data.readers.yolo_names import Names, names_for
from iodpipe.messages.errors import UserError, abridged
from iodpipe.storage.files import read_lines

_LABEL = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+[-\d.e]+){4}")
_IMAGE_FOLDERS = ("images", "Images", "JPEGImages")


def read(
    source: Path,
    parts: list[Path],
    names_file: Path | None = None,
    tree: folders.Tree | None = None,
    labels: dict[Path, Path | None] | None = None,
) -> Listing:
    """`parts` are folders and lists of images. Of one folder, its `tree` and `labels` may be known."""
    listing, found, label_files = Listing(fractions=True, files=[source, *parts]), list[Path](), list[Path]()
    for part in parts:
        if part.is_dir():
            own = tree or folders.walk(part)
            twins = [folders.walk(twin) for twin in _twins(part, own) if twin.is_dir()]
            found += filter(images.is_image, own.files)
            label_files += [file for one in (own, *twins) for file in one.with_suffix(".txt")]
            listing.files += [folder for one in (own, *twins) for folder in one.folders]
        else:
            found += _listed(part)
    files = _readable(labels or labels_of(found), listing)
    if not any(files.values()):
        lack = f"no YOLO label file, such as in {_label_folders(found[0].parent)[0]}" if found else "no image"
        raise UserError(f"{source} has {lack}, and no VOC, COCO or LabelMe file. {SOURCES}")
    label_folders = {at for folder in {image.parent for image in files} for at in _label_folders(folder)}
    _name_orphans(set(label_files).difference(filter(None, files.values())), label_folders, listing)
    if bare := [str(image) for image, file in files.items() if not file]:
        listing.notes.append(
            f"{len(bare)} image(s) have no label file, and so show no object: {abridged(bare, 3)}."
        )
    listing.images = dict.fromkeys(map(str, files))
    listing.files += label_folders
    _add_boxes(listing, {image: file for image, file in files.items() if file}, source, names_file)
    listing.notes = list(dict.fromkeys(listing.notes))
    return listing


def labels_of(pictures: list[Path]) -> dict[Path, Path | None]:
    return {image: _label_file(image) for image in pictures}


def _label_file(image: Path) -> Path | None:
    for folder in _label_folders(image.parent):
        for name in (
            f"{stem}.{suffix}" for stem in folders.spellings(image.stem) for suffix in ("txt", "TXT")
        ):
            if os.path.isfile(os.path.join(folder, name)):
                return folder / name
    return None


def _label_folders(pictures: Path) -> list[Path]:
    """Where a folder's labels may be: in the `labels` twin of its `images` folder, or in itself."""
    return _label_folders_from(os.getcwd(), pictures)


@lru_cache(maxsize=64)
def _label_folders_from(here: str, pictures: Path) -> list[Path]:
    parts = Path(os.path.normpath(os.path.join(here, pictures))).parts
    if (
        at := max((index for index, part in enumerate(parts) if part in _IMAGE_FOLDERS), default=None)
    ) is None:
        return [pictures]
    twins = (Path(*parts[:at], "labels", tail) for tail in folders.spellings(os.sep.join(parts[at + 1 :])))
    return [
        *(twin if pictures.is_absolute() else Path(os.path.relpath(twin, here)) for twin in twins),
        pictures,
    ]


def _twins(folder: Path, tree: folders.Tree) -> set[Path]:
    """The folders of labels that lie outside this one."""
    return set(_label_folders(folder)[:-1]) - set(tree.folders)


def _listed(image_list: Path) -> list[Path]:
    """A line that had to be looked for never takes another line's image."""
    names = list(dict.fromkeys(portable(line) for _, line in read_lines(image_list)))
    found = [_locate(image_list, name) for name in names]
    counts = Counter(found)
    return [
        name if counts[at] > 1 and name.is_absolute() else at for name, at in zip(names, found, strict=True)
    ]


def _locate(image_list: Path, name: Path) -> Path:
    """Darknet's lists start from a `data` folder that the export lacks, or from another machine's root."""
    here, tails = image_list.parent, range(1, len(name.parts) - 1 if exports.is_foreign(name) else 2)
    places = [(here, name), *((here, Path(*name.parts[start:])) for start in tails), (Path(), name)]
    paths = (folders.within(*place) for place in places)
    return Path(next(filter(os.path.isfile, paths), folders.within(here, name)))


def _readable(files: dict[Path, Path | None], listing: Listing) -> dict[Path, Path | None]:
    """An image of a type that we don't read stays only if it has labels, so that its fault is named."""
    converted = {image.with_suffix("") for image in files if not images.is_unread(image)}
    skipped = [
        at
        for at, file in files.items()
        if images.is_unread(at) and (not file or at.with_suffix("") in converted)
    ]
    if skipped:
        listing.notes.append(f"{abridged(list(map(str, skipped)), 3)} can't be read, and are left out.")
    left_out = set(skipped)
    return {image: file for image, file in files.items() if image not in left_out}


def _name_orphans(others: set[Path], label_folders: set[Path], listing: Listing) -> None:
    """A whole folder of them may be a backup."""
    with_boxes = [file for file in sorted(others) if _LABEL.match(file.read_bytes())]
    if apart := sorted({str(file.parent) for file in with_boxes if file.parent not in label_folders}):
        listing.notes.append(f"the labels in {abridged(apart, 3)} have no images, and aren't read.")
    if orphans := [str(file) for file in with_boxes if file.parent in label_folders]:
        heading = (
            f"{len(orphans)} label file(s) have boxes, but no image. Restore the images, or remove these:"
        )
        raise UserError("\n  ".join([heading, *orphans]))


def _add_boxes(listing: Listing, files: dict[Path, Path], source: Path, names_file: Path | None) -> None:
    """Each folder of labels has its own names, and those that share a names file share a kind of row."""
    names: dict[Path, list[Names]] = {}
    rows, longer = [], defaultdict(list)
    for image, file in files.items():
        if file.parent not in names:
            names[file.parent] = names_for(file.parent, image.parent, source, names_file, listing)
        own = names[file.parent]
        for number, line in read_lines(file):
            name, values = _row(place := f"{file}, line {number}", line, own)
            rows.append((place, str(image), name, values, own[0].file))
            if len(values) > 4:
                longer[own[0].file].append((place, values))
    settings = {
        own[0].file: next((one.settings for one in own if one.settings), {}) for own in names.values()
    }
    meanings = {file: yolo_rows.meaning(longer[file], settings[file]) for file in settings}
    for file, own_rows in longer.items():
        if own_rows and meanings[file] is yolo_rows.box and "kpt_shape" not in settings[file]:
            listing.notes.append(f"what follows each box, as in {own_rows[0][0]}, is ignored.")
    for place, path, name, values, file in rows:
        meaning = meanings[file] if len(values) > 4 else yolo_rows.box
        if (most := max(values[:4] if meaning is yolo_rows.box else meaning(values))) > 2:
            raise UserError(f"{place}: {most:g} looks like pixels. YOLO uses fractions of the image's size.")
        listing.boxes.append(Box(path, name, *meaning(values)))
    declared = (name for own in names.values() for name in own[0].by_number.values())
    listing.classes = list(dict.fromkeys([*declared, *(box.class_name for box in listing.boxes)]))
    listing.files += files.values()


def _row(place: str, line: str, names: list[Names]) -> tuple[str, list[float]]:
    try:
        index, *values = map(float, line.split())
    except ValueError:
        values = []
    if len(values) < 4 or not math.isfinite(sum(values)):
        raise UserError(
            f"{place}: {line[:80]!r} must be a class number and either x, y, width and height "
            "or a polygon's points, with spaces between them and points for decimals."
        )
    for one in names:
        if (name := one.by_number.get(f"{index:g}")) is not None:
            return name, values
    count = len(names[0].by_number)
    raise UserError(
        f"{place}: class {index:g} has no name. The {count} classes of {names[0].file} count from 0."
    )
