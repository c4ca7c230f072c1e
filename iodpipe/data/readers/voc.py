"""PASCAL VOC: one XML file per image, as a folder or through a split list."""

import math
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from iodpipe.data import images
from iodpipe.data.readers.listing import Box, Listing, above, portable, stated_size
from iodpipe.messages.errors import UserError
from iodpipe.storage.files import MIB, read_lines, require_small

MAX_BYTES = 16 * MIB


def files_in(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.suffix.lower() == ".xml" and not p.name.startswith("."))


def annotations_for(split_list: Path) -> Path:
    """The list is `ImageSets/Main/train.txt`, and `Annotations` lies beside `ImageSets`."""
    return above(split_list, 3) / "Annotations"


def read_folder(folder: Path) -> Listing:
    return _read(folder, files_in(folder), [])


def read_split(path: Path) -> Listing:
    folder = annotations_for(path)
    by_stem = {file.stem: file for file in files_in(folder)}
    chosen = []
    for number, line in read_lines(path):
        if line not in by_stem:
            raise UserError(
                f"{path}, line {number}: there is no {folder / line}.xml. Correct or remove the line."
            )
        chosen.append(by_stem[line])
    return _read(folder, list(dict.fromkeys(chosen)), [path])


def _read(folder: Path, files: list[Path], lists: list[Path]) -> Listing:
    folders = [folder, above(folder) / "JPEGImages", above(folder) / "images"]
    by_stem: dict[str, list[Path]] = defaultdict(list)
    for place in filter(Path.is_dir, folders):
        for path in sorted(filter(images.is_image, place.iterdir())):
            by_stem[path.stem].append(path)

    listing = Listing(files=[*lists, *folders, *files])
    for file in files:
        root = _parse(file)
        # Renaming a pair of files leaves the old name inside the XML, so the XML's own name comes first.
        stated = portable(_text(root, "filename") or f"{file.stem}.jpg")
        matches = by_stem.get(file.stem) or by_stem.get(stated.stem) or [folders[1] / stated.name]
        image = str(next((path for path in matches if path.name == stated.name), matches[0]))
        width, height = (_number(file, root, f"size/{side}", "0") for side in ("width", "height"))
        listing.images[image] = stated_size(width, height)
        listing.boxes += [
            _box(file, index, image, item) for index, item in enumerate(root.findall("object"), 1)
        ]
    listing.classes = sorted({box.class_name for box in listing.boxes})
    return listing


def _parse(file: Path) -> Element:
    require_small(file, MAX_BYTES)
    try:
        root = ElementTree.fromstring(file.read_bytes())
    except DefusedXmlException:
        raise UserError(f"{file} declares XML entities, which are refused. Remove its DOCTYPE.") from None
    except (ParseError, LookupError, ValueError) as error:
        raise UserError(f"{file} is not valid XML: {error}.") from None
    if root.tag != "annotation":
        raise UserError(f"{file} is not a VOC file: its root is <{root.tag}>, not <annotation>.")
    return root


def _box(file: Path, index: int, image: str, item: Element) -> Box:
    place = f"{file}, object {index}"
    if not (name := _text(item, "name")):
        raise UserError(f"{place} has no <name>. Give it its class.")
    x1, y1, x2, y2 = (_number(place, item, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax"))
    difficult = _text(item, "difficult").lower() in ("1", "true")
    # VOC counts pixels from 1 and includes both ends. Tools that count from 0 write a 0 at the border.
    x1, y1 = (low - 1 if 1 <= low <= high else low for low, high in ((x1, x2), (y1, y2)))
    return Box(image, name, x1, y1, x2, y2, difficult=difficult)


def _text(element: Element, tag: str) -> str:
    return element.findtext(tag, "").strip()


def _number(place: Path | str, element: Element, tag: str, default: str = "") -> float:
    text = _text(element, tag) or default
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise UserError(f"{place}: <{tag}> is {text!r}. It must be a number, such as 12 or 12.5.")
