"""Identifying a user's data by its content, cheaply enough to do on every run."""

import hashlib
import json
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from iodpipe.files import write_text
from iodpipe.plan.job import STORE, VERSIONS, digest

Stamp = list[int] | None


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

    @staticmethod
    def of_recipe(key: str, classes: Iterable[str], image_count: int) -> "Fingerprint":
        """For data that doesn't exist yet, but that `key` determines."""
        return Fingerprint(key, key, {name: digest(key, name) for name in classes}, image_count, [])


def fingerprint(source: Path) -> Fingerprint | None:
    """Reads the data only if a file's size or mtime has changed. Once it is gone, its last value stands."""
    file = STORE / "sources" / f"{digest(str(source), VERSIONS['ingest'])}.json"
    known = json.loads(file.read_text()) if file.exists() else {"stamps": {}, "hashes": {}}
    if "value" in known and (
        not source.exists() or all(_stamp(path) == stamp for path, stamp in known["stamps"].items())
    ):
        return Fingerprint(**known["value"])
    if not source.exists():
        return None

    # Imported here, since a run on unchanged data needs no table library.
    from iodpipe.data.dataset import Dataset
    from iodpipe.data.readers import read_listing

    before = _stamp(str(source))
    listing = read_listing(source)
    stamps = {path: _stamp(path) for path in [*map(str, listing.files), *listing.images]} | {
        str(source): before
    }
    changed = [path for path in listing.images if known["stamps"].get(path, ()) != stamps[path]]
    data = Dataset.from_listing(listing, check_images=any(stamps[path] is None for path in listing.images))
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
    value = Fingerprint(
        whole=digest(
            list(hashes.items()), data.classes, [digest(rows.rows()) for rows in data.boxes.iter_slices()]
        ),
        images=digest(hashes),
        classes={name: by_class.get(name, digest(name)) for name in data.classes},
        image_count=len(hashes),
        empty=[name for name in data.classes if name not in by_class],
    )
    write_text(
        file, json.dumps({"source": str(source), "value": asdict(value), "stamps": stamps, "hashes": hashes})
    )
    return value


def file_hash(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return [status.st_size, status.st_mtime_ns]
