"""COCO JSON: annotations, and detections in the results format."""

import math
import os
from collections import Counter
from pathlib import Path

import msgspec

from iodpipe.data.readers.listing import Box, Listing, above, portable, stated_size
from iodpipe.messages.errors import UserError
from iodpipe.runtime.bulk import without_collection
from iodpipe.storage.files import MIB, read_text

MAX_BYTES = 4096 * MIB


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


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
    iscrowd: bool | None = None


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
    locations, looked_at = _locate(path, [portable(image.file_name) for image in images])
    categories = sorted(content.categories, key=lambda kind: (isinstance(kind.id, str), kind.id))
    listing = Listing(
        images={at: stated_size(i.width, i.height) for i, at in zip(images, locations, strict=True)},
        image_ids=_by_id(path, "image", [(i.id, at) for i, at in zip(images, locations, strict=True)]),
        class_ids=_by_id(path, "category", [(kind.id, str(kind.name).strip()) for kind in categories]),
        files=[path, *looked_at],
    )
    content.annotations.reverse()
    for index in range(len(content.annotations)):
        box = content.annotations.pop()  # So that no box is held twice.
        names = _names(listing, box, path, "annotation", index)
        listing.boxes.append(Box(*names, *box.corners, box.area or None, bool(box.iscrowd)))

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
        raise UserError(f"{path} is not a valid {kind} file: {error}.") from None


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
        *(here / split, here, here / "images"),
        *(root / split, root / "images" / split, root / "images", root),
    ]
    sample = names[:: max(1, len(names) // 50)]
    # An exporter may have recorded the path on its own machine; then only the last part is of use.
    places = [(folder, whole) for whole in (True, False) for folder in folders]
    hits = Counter(
        (folder, whole)
        for folder, whole in places
        for name in sample
        if (folder / (name if whole else name.name)).is_file()
    )
    folder, whole = hits.most_common(1)[0][0] if hits else (here, True)
    if not whole and len({name.name for name in names}) < len(set(names)):
        whole = True  # Two images would become one.
    looked_at = [place / part for place in folders for name in sample[:1] for part in (name, name.name)]
    return [os.path.normpath(folder / (name if whole else name.name)) for name in names], looked_at
