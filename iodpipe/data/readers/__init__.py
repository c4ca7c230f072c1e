"""One reader per annotation format."""

import re
from pathlib import Path

from iodpipe.data import images
from iodpipe.data.readers import coco, voc, yolo
from iodpipe.data.readers.listing import SOURCES, Listing, portable
from iodpipe.messages.errors import UserError
from iodpipe.storage.files import read_lines


def read_listing(source: Path) -> Listing:
    listing = _by_format(source)
    for name in listing.classes:
        if not name or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
            raise UserError(
                f"{source}: the class name {name!r} is empty or has a control character. Rename it."
            )
    for path in listing.images:
        images.require_plain_name(path)
    return listing


def images_alone(folder: Path) -> Listing:
    """A folder's images, whatever labels lie beside them."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. `unlabelled` takes a folder of images.")
    return Listing(images=dict.fromkeys(images.listed(folder)), files=list(folder.glob("**/")))


def _by_format(source: Path) -> Listing:
    if not source.exists():
        raise UserError(f"{source} doesn't exist (looked from {Path.cwd()}). {SOURCES}")
    if source.is_dir():
        return voc.read_folder(source) if voc.files_in(source) else yolo.read_folder(source)
    if source.suffix.lower() == ".json":
        return coco.read(source)
    if source.suffix.lower() == ".txt":
        if any(images.is_image(portable(line)) for _, line in read_lines(source)[:1]):
            return yolo.read_list(source)
        if voc.annotations_for(source).is_dir():
            return voc.read_split(source)
        raise UserError(
            f"{source} doesn't start with an image's path, as a YOLO list does, and there is no "
            f"{voc.annotations_for(source)}, as a VOC split list needs."
        )
    if source.suffix.lower() in (".yaml", ".yml"):
        raise UserError(f"{source} lists several splits. Give one's folder of images, such as train/images.")
    raise UserError(f"{source} is in no known format. {SOURCES}")
