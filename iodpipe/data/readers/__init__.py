"""One reader per annotation format, and the choice among them."""

import os
import re
from pathlib import Path

from iodpipe.data import folders, images
from iodpipe.data.readers import coco, exports, labelme, voc, yolo
from iodpipe.data.readers.listing import SOURCES, Listing, portable
from iodpipe.messages.errors import UserError, abridged
from iodpipe.messages.progress import log
from iodpipe.storage.files import read_lines


def read_listing(source: Path, split: str = "train") -> Listing:
    """Of a source that holds several splits, such as a data.yaml, it reads that one."""
    listing = _by_format(source, split)
    for name in listing.classes:
        if not name or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
            raise UserError(
                f"{source}: the class name {name!r} is empty or has a control character. Rename it."
            )
    for path in listing.images:
        images.require_plain_name(path)
    for note in listing.notes:
        log.warning(f"{source}: {note}")
    return listing


def images_alone(folder: Path) -> Listing:
    """A folder's images, whatever labels lie beside them."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. `unlabelled` takes a folder of images.")
    tree = folders.walk(folder)
    return Listing(images=dict.fromkeys(images.in_tree(tree)), files=tree.folders)


def _by_format(source: Path, split: str) -> Listing:
    if not source.exists():
        raise UserError(f"{source} doesn't exist (looked from {Path.cwd()}). {SOURCES}")
    if source.is_dir():
        part = exports.part_of(source, split)
        listing = _by_format(part, split) if part else _of_folder(source, split)
        listing.files += [source, *filter(exports.describes_data, exports.yaml_files(source))]
        return listing
    match source.suffix.lower():
        case ".json":
            return coco.read(source)
        case ".yaml" | ".yml":
            return yolo.read(source, exports.entries(source, split), names_file=source)
        case ".txt":
            return _of_list(source)
        case ".xml":
            raise UserError(
                f"{source} is one XML file. Give the folder of VOC files. From CVAT, export as COCO."
            )
    raise UserError(f"{source} is in no known format. {SOURCES}")


def _of_list(source: Path) -> Listing:
    first = "".join(line for _, line in read_lines(source)[:1])
    if first.lower().endswith(".xml") and len(first.split()) == 2:
        return voc.read_pairs(source)
    if images.is_image(portable(first)):
        return yolo.read(source, [source])
    if voc.annotations_for(source).is_dir():
        return voc.read_split(source)
    raise UserError(
        f"{source} doesn't start with an image's path, as a YOLO list does, and there is no "
        f"{voc.annotations_for(source)}, as a VOC split list needs."
    )


def _of_folder(folder: Path, split: str) -> Listing:
    """The format that labels most images, so that a stray file decides nothing."""
    tree = folders.walk(folder)
    pictures = list(filter(images.is_image, tree.files))
    stems = set(map(_stem, pictures))
    xml, json = (tree.with_suffix(suffix) for suffix in (".xml", ".json"))
    sidecars = [file for file in json if _stem(file) in stems]
    labels = yolo.labels_of(pictures)
    labelled = {
        "VOC": {stem for stem in map(_stem, xml) if stem in stems or not stems},
        "YOLO": {_stem(image) for image, file in labels.items() if file},
        "LabelMe": set(map(_stem, sidecars))
        if any(b'"shapes"' in at.read_bytes() for at in sidecars[:3])
        else set(),
    }
    on_a_tie = "VOC" if any(file.parent == folder for file in xml) or not labelled["YOLO"] else "YOLO"
    best = max(labelled, key=lambda name: (len(labelled[name]), name == on_a_tie))
    strays_only = len(labelled[best]) <= min(max(1, len(stems) // 10), (len(stems) - 1) // 2)
    if strays_only and (file := exports.coco_file(folder, json, stems, split)):
        listing = coco.read(file)
    elif best == "VOC" and xml and (labelled[best] or not any(labelled.values())):
        listing = voc.read_folder(folder, xml)
    elif best == "LabelMe":
        listing = labelme.read(json, pictures)
    else:
        listing = yolo.read(folder, [folder], tree=tree, labels=labels)
    for other in labelled.keys() - {best} if labelled[best] and not listing.image_ids else ():
        if only_there := labelled[other] - labelled[best]:  # They would count as showing no object.
            listing.images = {at: size for at, size in listing.images.items() if _stem(at) not in only_there}
            listing.notes.append(
                f"it is read as {best}. "
                f"These have only {other} labels, and are left out: {abridged(sorted(only_there))}."
            )
    listing.files += tree.folders
    return listing


def _stem(path: str | Path) -> str:
    return folders.composed(os.path.splitext(os.path.basename(path))[0])
