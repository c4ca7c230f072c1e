"""Identifying a user's data by its content, cheaply enough to do on every run."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from iodpipe.storage.digests import digest, file_hash
from iodpipe.storage.memo import Memo, stamps


@dataclass(frozen=True)
class Fingerprint:
    """Digests of a data set's parts, so that an edit reruns only the stages that can see it."""

    whole: str
    images: str
    """Their paths and bytes."""
    classes: dict[str, str]
    """In the data set's order: each class's target boxes, and the images that they are in."""
    image_count: int
    empty: list[str]
    """The classes without a target box."""
    contents: frozenset[str] = frozenset()
    """The hashes of its image files."""
    gone: bool = False
    negatives: str = ""
    """Of the images with no box at all, if there are any."""

    @property
    def shown(self) -> list[str]:
        return [name for name in self.classes if name not in self.empty]

    @staticmethod
    def of_recipe(
        key: str, classes: Iterable[str], image_count: int, empty: Iterable[str] = ()
    ) -> "Fingerprint":
        """For data that doesn't exist yet, but that `key` determines."""
        by_class = {name: digest(key, name) for name in classes}
        return Fingerprint(key, key, by_class, image_count, list(empty))


def fingerprint(source: Path, version: int, *, unlabelled: bool = False) -> Fingerprint | None:
    """Reads the data only if a file's size or mtime has changed. Once it is gone, its last value stands.

    `version` is that of the stage `ingest`.
    """
    memo = Memo(source, version, *["unlabelled"] * unlabelled)
    gone = bool(memo.known) and (not source.exists() or _only_remains(source, memo))
    if not (gone or memo.holds):
        if not source.exists():
            return None
        _read(source, memo, unlabelled)
    return Fingerprint(**memo.known["value"], contents=frozenset(memo.known["hashes"].values()), gone=gone)


def _only_remains(source: Path, memo: Memo) -> bool:
    """Whether all the images have been deleted, and nothing has come in their place."""
    known = memo.known["stamps"]
    if not memo.known["hashes"] or any(map(os.path.exists, memo.known["hashes"])):
        return False
    files = {*filter(os.path.isfile, known), *(str(path) for path in source.rglob("[!.]*") if path.is_file())}
    return all(known.get(path) == stamp for path, stamp in stamps(files).items())


def _read(source: Path, memo: Memo, unlabelled: bool) -> None:
    # Imported here, since a run on unchanged data needs no table library.
    from iodpipe.data.dataset import Dataset
    from iodpipe.data.readers import images_alone, read_listing

    before = stamps([source])
    listing = (images_alone if unlabelled else read_listing)(source)
    now = stamps([*listing.files, *listing.images]) | before
    known = memo.known or {"stamps": {}, "hashes": {}}
    changed = [path for path in listing.images if known["stamps"].get(path, ()) != now[path]]
    data = Dataset.from_listing(listing, check_images=any(now[path] is None for path in listing.images))
    with ThreadPoolExecutor() as pool:
        hashes = known["hashes"] | dict(zip(changed, pool.map(file_hash, changed), strict=True))
    hashes = {path: hashes[path] for path in listing.images}

    targets = data.targets.select("class_name", "image", "x1", "y1", "x2", "y2").partition_by("class_name")
    by_class = {
        rows["class_name"][0]: digest(
            rows.sort(rows.columns).rows(), [hashes[at] for at in rows["image"].unique().sort()]
        )
        for rows in targets
    }
    boxes = [digest(rows.rows()) for rows in data.boxes.iter_slices()]
    value = {
        "whole": digest(list(hashes.items()), data.classes, boxes),
        "images": digest(hashes),
        "classes": {name: by_class.get(name, digest(name)) for name in data.classes},
        "image_count": len(hashes),
        "empty": [name for name in data.classes if name not in by_class],
    }
    negatives = {path: hashes[path] for path in data.negatives["image"]}
    value["negatives"] = digest(negatives) if negatives else ""
    if known.get("value", {}).get("whole") == value["whole"]:
        value = known["value"]  # Format 1 left negatives out, and its models stand until the data changes.
    memo.keep(value, now, hashes=hashes)
