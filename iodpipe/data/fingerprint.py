"""Identifying a user's data by its content, cheaply enough to do on every run."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from iodpipe.storage import snapshots
from iodpipe.storage.digests import digest
from iodpipe.storage.memo import FORMAT_1_MEMOS, Memo

if TYPE_CHECKING:
    from iodpipe.data.dataset import Dataset


@dataclass(frozen=True)
class Fingerprint:
    """Digests of a data set's parts, so that an edit reruns only the stages that can see it.

    They name each image from the folder that holds them all, and so stay the same when that moves.
    """

    whole: str
    images: str
    """Their names and bytes."""
    classes: dict[str, str]
    """In the data set's order: each class's target boxes, and the images that they are in."""
    image_count: int
    empty: list[str]
    """The classes without a target box."""
    files: dict[str, str] | None = None
    """From each image's path to its hash."""
    gone: bool = False
    negatives: str = ""
    """Of the images with no box at all, if there are any."""
    place: str = ""
    """Of the path of that folder. It is empty where the other digests hold the path, as in format 1."""
    changed: bool = False
    """Whether this source has ever read otherwise."""
    snapshot: str = ""
    """The file by which a job can tell that the images are unchanged."""

    @property
    def shown(self) -> list[str]:
        return [name for name in self.classes if name not in self.empty]

    @property
    def contents(self) -> set[str]:
        return set((self.files or {}).values())

    @staticmethod
    def of_recipe(
        key: str, classes: Iterable[str], image_count: int, empty: Iterable[str] = ()
    ) -> "Fingerprint":
        """For data that doesn't exist yet, but that `key` determines."""
        by_class = {name: digest(key, name) for name in classes}
        return Fingerprint(key, key, by_class, image_count, list(empty))


def fingerprint(source: Path, version: int, split: str = "train") -> Fingerprint | None:
    """Reads the data only if a file's stamp has changed. Once it is gone, its last value stands.

    `version` is that of the stage `ingest`. The `split` "unlabelled" is a folder's images alone.
    """
    memo = Memo(source, version, *[split] * (split != "train"))
    if not memo.known and split in ("val", "test"):  # Format 1 had one record for every split.
        memo.take_over(Memo(source, version))
    gone = bool(memo.known) and (not source.exists() or _only_remains(source, memo))
    if not (gone or memo.holds):
        if not source.exists():
            return None
        _read(source, memo, split)
    files = {path: content for path, (content, _) in memo.hashed.items()}
    return Fingerprint(**memo.known["value"], files=files, gone=gone, snapshot=memo.known["snapshot"])


def _only_remains(source: Path, memo: Memo) -> bool:
    """Whether all the images have been deleted, and nothing has come in their place.

    What remains is compared by size alone, since a copy of it has other times.
    """
    if not memo.hashed or any(map(os.path.exists, memo.hashed)):
        return False
    known = memo.stamps
    files = {*filter(os.path.isfile, known), *(str(path) for path in source.rglob("[!.]*") if path.is_file())}
    return all(known.get(path, [])[:1] == snapshots.stamp(path)[:1] for path in files)


def _read(source: Path, memo: Memo, split: str) -> None:
    # Imported here, since a run on unchanged data needs no table library.
    from iodpipe.data.dataset import Dataset
    from iodpipe.data.images import is_stretched
    from iodpipe.data.readers import images_alone, read_listing

    listing = images_alone(source) if split == "unlabelled" else read_listing(source, split)
    data = Dataset.from_listing(listing, check_images=not all(map(os.path.exists, listing.images)))
    hashed = snapshots.take(listing.images, memo.hashed)
    hashes = {path: content for path, (content, _) in hashed.items()}
    root, (prefix, stored) = _root(hashes), _in_format_1(hashes)
    deep = (path for path in hashes if path.lower().endswith((".png", ".tif", ".tiff")))
    if prefix is not None and any(map(is_stretched, deep)):  # Format 1 lost their contrast.
        hashes = {path: f"{content} stretched" for path, content in hashes.items()}
    value = _digests(data, hashes, {path: (prefix or "") + path.removeprefix(root) for path in hashes})
    # Format 1 left negatives out, and its models stand until the data changes.
    value = next((old for old in stored if old["whole"] == value["whole"]), value)
    before = memo.known.get("value", value)
    changed = before["whole"] != value["whole"] or before.get("changed", False)
    value |= {"place": "" if prefix == root else digest(root), "changed": changed}
    memo.keep(value, [source, *listing.files], hashed)


def _root(paths: Iterable[str]) -> str:
    """The folder that holds them all, as they spell it, with its last slash."""
    folders = {os.path.dirname(path) for path in paths}
    if not folders or len({os.path.isabs(folder) for folder in folders}) > 1:
        return ""
    return os.path.join(os.path.commonpath(folders), "")


def _in_format_1(hashes: dict[str, str]) -> tuple[str | None, list[dict[str, Any]]]:
    """The folder under which format 1 saw most of these images, if it did, and its digests of such data."""
    root, options = _root(hashes), []
    for file in FORMAT_1_MEMOS.glob("*.json"):
        known = snapshots.read_record(file)
        if old := known.get("hashes"):
            for prefix in {root, _root(old)}:
                same = sum(old.get(prefix + path.removeprefix(root)) == own for path, own in hashes.items())
                rank = prefix == root, same / len(old), file.stat().st_mtime_ns
                options += [(rank, prefix, known["value"])] * bool(same)
    return (max(options, key=lambda option: option[0])[1] if options else None), [
        value for *_, value in options
    ]


def _digests(data: "Dataset", hashes: dict[str, str], names: dict[str, str]) -> dict[str, Any]:
    hashes = {names[path]: content for path, content in hashes.items()}
    negatives = {names[path]: hashes[names[path]] for path in data.negatives["image"]}
    boxes, targets = (rows.with_columns(rows["image"].replace(names)) for rows in (data.boxes, data.targets))
    by_class = {
        rows["class_name"][0]: digest(
            rows.sort(rows.columns).rows(), [hashes[at] for at in rows["image"].unique().sort()]
        )
        for rows in targets.select("class_name", "image", "x1", "y1", "x2", "y2").partition_by("class_name")
    }
    slices = [digest(rows.rows()) for rows in boxes.iter_slices()]
    return {
        "whole": digest(list(hashes.items()), data.classes, slices),
        "images": digest(hashes),
        "classes": {name: by_class.get(name, digest(name)) for name in data.classes},
        "image_count": len(hashes),
        "empty": [name for name in data.classes if name not in by_class],
        "negatives": digest(negatives) if negatives else "",
    }
