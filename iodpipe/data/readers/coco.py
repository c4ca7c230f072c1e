"""COCO JSON: annotations, and detections in the results format."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from iodpipe.data.folders import composed, within
from iodpipe.data.readers.listing import Box, Listing, above, portable, stated_size, turned
from iodpipe.messages.errors import UserError
from iodpipe.runtime.bulk import without_collection
from iodpipe.storage.files import MIB, read_text

MAX_BYTES = 4096 * MIB
_OTHER_FORMATS = " From Label Studio or another tool, export as COCO. For LabelMe's files, give their folder."


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str = ""
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None

    @property
    def name(self) -> Path:
        """LVIS has only an address, whose last two parts are the path. It is never fetched."""
        return portable(self.file_name or "/".join((self.coco_url or "").split("/")[-2:]))


class _Category(msgspec.Struct):
    id: int | str
    name: str | int
    supercategory: str | None = None


class _Located(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]

    @property
    def corners(self) -> tuple[float, float, float, float]:
        x, y, width, height = self.bbox
        return x, y, x + width, y + height


class _Annotation(_Located):
    area: float | None = None
    iscrowd: bool | float | None = None
    attributes: Any = None

    @property
    def degrees(self) -> float:
        angle = self.attributes.get("rotation") if isinstance(self.attributes, dict) else 0
        return angle if isinstance(angle, int | float) else 0


class _Result(_Located):
    score: float


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


@without_collection()
def read(path: Path) -> Listing:
    content = _decode(path, _File, "COCO annotation")
    # COCO's evaluation breaks ties of score by image id.
    images = sorted(content.images, key=lambda image: (isinstance(image.id, str), image.id))
    locations, looked_at = _locate(path, [image.name for image in images])
    categories = sorted(content.categories, key=lambda kind: (isinstance(kind.id, str), kind.id))
    listing = Listing(
        images={at: stated_size(i.width, i.height) for i, at in zip(images, locations, strict=True)},
        image_ids=_by_id(path, "image", [(i.id, at) for i, at in zip(images, locations, strict=True)]),
        class_ids=_by_id(
            path, "category", [(kind.id, composed(str(kind.name).strip())) for kind in categories]
        ),
        files=[path, *looked_at],
    )
    content.annotations.reverse()
    for index in range(len(content.annotations)):
        box = content.annotations.pop()  # So that no box is held twice.
        names = _names(listing, box, path, "annotation", index)
        corners = turned(*box.corners, box.degrees) if box.attributes else box.corners
        listing.boxes.append(Box(*names, *corners, box.area or None, bool(box.iscrowd)))

    # Roboflow lists the data set's title as a category, without boxes, that is the parent of the others.
    titles = {kind.supercategory for kind in categories if kind.supercategory != kind.name}
    titles -= {box.class_name for box in listing.boxes}
    listing.classes = [name for name in dict.fromkeys(listing.class_ids.values()) if name not in titles]
    return listing


def read_results(path: Path, truth: Listing) -> list[tuple[str, str, float, float, float, float, float]]:
    """Rows of image, class name, corners and score."""
    if not truth.image_ids:
        raise UserError(f"{path} refers to images and classes by COCO ids. Give --truth as COCO JSON too.")
    results = _decode(path, list[_Result], "COCO results")
    return [
        (*_names(truth, box, path, "result", i), *box.corners, box.score) for i, box in enumerate(results)
    ]


def _decode[T](path: Path, shape: type[T], kind: str) -> T:
    try:
        return msgspec.json.decode(read_text(path, MAX_BYTES), type=shape, strict=False)
    except msgspec.DecodeError as error:
        hint = (
            _OTHER_FORMATS if shape is _File and re.search("got `array`$|field `images`$", str(error)) else ""
        )
        raise UserError(f"{path} is not a valid {kind} file: {error}.{hint}") from None


def _names(listing: Listing, box: _Located, path: Path, kind: str, index: int) -> tuple[str, str]:
    image, name = listing.image_ids.get(str(box.image_id)), listing.class_ids.get(str(box.category_id))
    if image is None or name is None:
        unknown = f"image {box.image_id!r}" if image is None else f"category {box.category_id!r}"
        raise UserError(
            f"{path}: {kind} {index} (from 0) refers to {unknown}, which the data set doesn't list. "
            f"Correct the id, or remove the {kind}."
        )
    if not math.isfinite(sum(box.bbox)):
        raise UserError(f"{path}: {kind} {index} (from 0) has the bbox {list(box.bbox)}. It must be finite.")
    return image, name


def _by_id(path: Path, kind: str, pairs: list[tuple[int | str, str]]) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, value in pairs:
        if found.setdefault(str(key), value) != value:
            raise UserError(
                f"{path}: the {kind} id {key!r} stands for both {found[str(key)]} and {value}. "
                "Give each its own id."
            )
    return found


def _locate(path: Path, names: list[Path]) -> tuple[list[str], list[Path]]:
    """The file doesn't say where its images are: take the usual place that holds the most of a sample."""
    split = path.stem.removeprefix("instances_")
    here, root = path.parent, above(path, 2)
    folders = [  # On a tie the first wins, so those that may belong to another batch come last.
        *(here / split, here, here / "images", here / "data", here / "JPEGImages"),
        *(root / split, root / "images" / split, root / "images", root),
    ]
    sample = names[:: max(1, len(names) // 50)]
    # An exporter may have recorded a path on its own machine, or an address. Then only the end is of use.
    forms: list[Callable[[Path], str]] = [
        str,
        lambda name: name.name,
        lambda name: portable(unquote(name.name)).name,
    ]
    hits = Counter(
        (folder, form)
        for form in forms
        for folder in folders
        for name in sample
        if os.path.isfile(within(folder, form(name)))
    )
    folder, form = hits.most_common(1)[0][0] if hits else (here, forms[0])
    if form is not forms[0] and len(set(map(form, names))) < len(set(names)):
        form = forms[0]  # Two images would become one.
    looked_at = [place / part for place in folders for name in sample[:1] for part in (name, name.name)]
    return [within(folder, form(name)) for name in names], looked_at
