"""Identifying a user's data by its content, cheaply enough to do on every run."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from iodpipe.digests import digest, file_hash
from iodpipe.plan.job import VERSIONS
from iodpipe.plan.memo import Memo, stamps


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

    @property
    def shown(self) -> list[str]:
        return [name for name in self.classes if name not in self.empty]

    @staticmethod
    def of_recipe(
        key: str, classes: Iterable[str], image_count: int, empty: Iterable[str] = ()
    ) -> "Fingerprint":
        """For data that doesn't exist yet, but that `key` determines."""
        return Fingerprint(key, key, {name: digest(key, name) for name in classes}, image_count, list(empty))


def fingerprint(source: Path) -> Fingerprint | None:
    """Reads the data only if a file's size or mtime has changed. Once it is gone, its last value stands."""
    memo = Memo(source, VERSIONS["ingest"])
    if memo.holds:
        return Fingerprint(**memo.known["value"])
    if not source.exists():
        return None

    # Imported here, since a run on unchanged data needs no table library.
    from iodpipe.data.dataset import Dataset
    from iodpipe.data.readers import read_listing

    before = stamps([source])
    listing = read_listing(source)
    now, known = (
        stamps([*listing.files, *listing.images]) | before,
        memo.known or {"stamps": {}, "hashes": {}},
    )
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
    value = Fingerprint(
        whole=digest(
            list(hashes.items()), data.classes, [digest(rows.rows()) for rows in data.boxes.iter_slices()]
        ),
        images=digest(hashes),
        classes={name: by_class.get(name, digest(name)) for name in data.classes},
        image_count=len(hashes),
        empty=[name for name in data.classes if name not in by_class],
    )
    memo.keep(asdict(value), now, hashes=hashes)
    return value
