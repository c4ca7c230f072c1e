"""PASCAL VOC: one XML file per image, as a folder or through a split list."""

import math
import re
from functools import lru_cache
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from iodpipe.data import folders, images
from iodpipe.data.readers.listing import Box, Listing, above, by_stem, portable, stated_size, turned
from iodpipe.messages.errors import UserError, abridged
from iodpipe.storage.files import MIB, read_lines, require_small

MAX_BYTES = 16 * MIB
_IMAGE_FOLDERS = ("JPEGImages", "images", "data")


def annotations_for(split_list: Path) -> Path:
    """The list is `ImageSets/Main/train.txt`, and `Annotations` lies beside `ImageSets`."""
    return above(split_list, 3) / "Annotations"


def read_folder(folder: Path, files: list[Path]) -> Listing:
    pictures = _Pictures(folder)
    listing = _read(files, pictures)
    own = {Path(image).parent for image in listing.images}
    listing.note_unlabelled((image for image in pictures.all if image.parent in own), "XML")
    return listing


def read_split(path: Path) -> Listing:
    folder = annotations_for(path)
    files = folders.walk(folder).with_suffix(".xml")
    by_name = {folders.composed(str(file.relative_to(folder).with_suffix(""))): file for file in files}
    chosen = []
    for number, line in read_lines(path):
        if not (file := by_name.get(folders.composed(str(portable(line))))):
            raise UserError(
                f"{path}, line {number}: there is no {folder / line}.xml. Correct or remove the line."
            )
        chosen.append(file)
    listing = _read(list(dict.fromkeys(chosen)), _Pictures(folder))
    listing.files.append(path)
    return listing


def read_pairs(path: Path) -> Listing:
    """PaddleDetection's list, with an image and its XML file on each line."""
    listing = Listing(files=[path])
    for number, line in read_lines(path):
        if len(pair := line.split()) != 2:
            raise UserError(
                f"{path}, line {number} must be an image's path and its XML file's, without spaces."
            )
        image, file = (folders.within(path.parent, portable(name)) for name in pair)
        _add(listing, Path(file), _parse(Path(file)), image)
    listing.classes = sorted({box.class_name for box in listing.boxes})
    return listing


class _Pictures:
    """The images among a folder of XML files and, if one isn't there, in the usual folders beside it."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._others = folder, [above(folder) / name for name in _IMAGE_FOLDERS]
        self.places, self.all = [folder, *self._others], list[Path]()
        self._roots: dict[Path, Path] = {}
        self._take([folder])

    def of(self, file: Path, stated: Path) -> list[Path]:
        """Renaming a pair of files leaves the old name inside the XML, so the XML's own name comes first."""
        stems = [folders.composed(at.stem) for at in (file, stated)]
        if self._others and all(at.parent != file.parent for at in self._named.get(stems[0], [])):
            self._take(self._others)
            self._others = []
        own = _subfolders(file, self._folder)
        fits = {}
        for image in next(filter(None, map(self._named.get, stems)), []):
            theirs = _subfolders(image, self._roots[image])
            if theirs == own or not (theirs and own):
                first = -self.places.index(self._roots[image])
                fits[image] = image.parent == file.parent, theirs == own, image.name == stated.name, first
        return [image for image, fit in fits.items() if fit == max(fits.values())]

    def _take(self, roots: list[Path]) -> None:
        for root in filter(Path.is_dir, roots):
            tree = folders.walk(root)
            self._roots = dict.fromkeys(filter(images.is_image, tree.files), root) | self._roots
            self.places += tree.folders
        self.all = sorted(self._roots)
        self._named = by_stem(self.all)


@lru_cache(maxsize=64)
def _below(folder: Path, root: Path) -> list[str]:
    usual = {name.lower() for name in (*_IMAGE_FOLDERS, "Annotations", "labels", "xml", "xmls")}
    return [folders.composed(part) for part in folder.relative_to(root).parts if part.lower() not in usual]


def _subfolders(file: Path, root: Path) -> list[str]:
    """Those that an image and its XML file have in common."""
    return _below(file.parent, root)


def _read(files: list[Path], pictures: _Pictures) -> Listing:
    listing, strays, seconds, claimed = Listing(), [], [], dict[str, Path]()
    for file in files:
        root = _parse(file)
        stated = portable(_text(root, "filename") or f"{file.stem}.jpg")
        options = pictures.of(file, stated)
        if root.tag != "annotation":
            if options or len(files) == 1:
                raise UserError(
                    f"{file} is not a VOC file: its root is <{root.tag}>. From CVAT, export as COCO."
                )
            strays.append(str(file))
            continue
        if len({image.parent for image in options}) > 1:
            raise UserError(
                f"{file} could be of {abridged(list(map(str, options)))}. Put it beside its image."
            )
        image = str(options[0] if options else pictures.places[1] / stated.name)
        if (
            file.parent != (top := pictures.places[0])
            and (top / file.name).exists()
            and pictures.of(top / file.name, stated) == options
        ):
            seconds.append(str(file))  # Such as in a folder of backups.
            continue
        if claimed.setdefault(image, file) != file:
            raise UserError(f"{claimed[image]} and {file} both label {image}. Keep one.")
        _add(listing, file, root, image)
    listing.classes = sorted({box.class_name for box in listing.boxes})
    listing.notes += [f"{abridged(strays, 3)} aren't VOC files, and aren't read."] * bool(strays)
    listing.notes += [f"{abridged(seconds, 3)} label an image a second time, and aren't read."] * bool(
        seconds
    )
    listing.files += pictures.places
    return listing


def _add(listing: Listing, file: Path, root: Element, image: str) -> None:
    listing.images[image] = stated_size(
        *(_number(file, root, f"size/{side}", "0") for side in ("width", "height"))
    )
    listing.boxes += [_box(file, index, image, item) for index, item in enumerate(root.findall("object"), 1)]
    listing.files.append(file)


def _parse(file: Path) -> Element:
    require_small(file, MAX_BYTES)
    try:
        return ElementTree.fromstring(content := file.read_bytes())
    except DefusedXmlException:
        raise UserError(f"{file} declares XML entities, which are refused. Remove its DOCTYPE.") from None
    except (LookupError, ValueError):
        declared = b"".join(re.findall(rb"encoding=.([\w-]+)", content[:200])).decode()
        raise UserError(
            f"{file} is in the encoding {declared}, which we don't read. Save it as UTF-8."
        ) from None
    except ParseError as error:
        raise UserError(f"{file} is not valid XML: {error}. If it isn't UTF-8, save it so.") from None


def _box(file: Path, index: int, image: str, item: Element) -> Box:
    place = f"{file}, object {index}"
    if not (name := _text(item, "name")):
        raise UserError(f"{place} has no <name>. Give it its class.")
    x1, y1, x2, y2 = (_number(place, item, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax"))
    difficult = _text(item, "difficult").lower() in ("1", "1.0", "true")
    (x1, x2), (y1, y2) = sorted((x1, x2)), sorted((y1, y2))
    # VOC counts pixels from 1 and includes both ends. Tools that count from 0 write a 0 at the border.
    x1, y1 = (low - 1 if low >= 1 else low for low in (x1, y1))
    angle = _text(item, "attributes/attribute[name='rotation']/value")
    degrees = float(angle) if re.fullmatch(r"-?\d{1,3}(\.\d+)?", angle) else 0
    return Box(image, folders.composed(name), *turned(x1, y1, x2, y2, degrees), difficult=difficult)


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
