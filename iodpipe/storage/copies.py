"""An experiment's results under readable names. They are copies, so they can be moved, packed and mailed."""

import shutil
from collections.abc import Set
from itertools import takewhile
from pathlib import Path

from iodpipe.storage import integrity, state
from iodpipe.storage.digests import digest
from iodpipe.storage.files import MIB, atomic
from iodpipe.storage.manifest import STORE, Manifest
from iodpipe.storage.snapshots import Snapshot, read_record, write_record

FEATURE_FILES = ("prototypes.safetensors", "points.safetensors")
"""These hold features of single training images, and are published beside the model folder."""
Sources = tuple[Path, ...]
"""An output in the store, and for a folder any more files to put in it."""


def features_folder(model: Path) -> Path:
    return model.parent / f"{model.name}-features"


class Copy:
    """One result, such as best/seed0/step1/model, with the record of the files that we put there."""

    def __init__(self, folder: Path, name: str | Path) -> None:
        self._folder, self.path = folder, folder / name
        self._file = folder / ".copies" / f"{digest(str(name))}.json"
        self._record = {"name": str(name), "of": [], "files": {}} | read_record(self._file)
        self._written: Snapshot = self._record["files"]

    def shows(self, target: Sources) -> bool:
        same = self._record["of"] == _identity(target)
        return same and not self.path.is_symlink() and not self._differing()

    def foreign(self, target: Sources) -> list[Path]:
        """The files here that someone else made or edited. What remains of a cut-off copy is ours."""
        if _is_link_of_ours(self.path):
            return []
        if self.path.is_symlink():
            return [self.path]
        intact = {self._folder / name for name in self._written} - set(self._differing())
        sources = {file: at for file, at in self._sources(target).items() if at.exists()}
        present = (
            file
            for at in self._places
            if at.exists()
            for file in integrity.files_of(at)
            if file not in intact
        )
        return [file for file in present if not (file in sources and _starts_with(sources[file], file))]

    def in_the_way(self, target: Sources) -> list[str]:
        """A user's other files, such as an export, may stay in a model folder."""
        names = {self.path, *self._sources(target), *(self._folder / name for name in self._written)}
        return [
            f"{path} is in the way of a result: it was edited or damaged, or is your own. Move or delete it."
            for path in self.foreign(target)
            if path in names
        ]

    def update(self, target: Sources) -> None:
        """A copy that is right stays untouched, since a user's rule may be reading it."""
        if self.shows(target):
            return
        sources = self._sources(target)
        same = (
            set() if self.path.is_symlink() else {file for file, at in sources.items() if _is_copy(at, file)}
        )
        self.remove(but=same)
        for file in sorted(sources.keys() - same, key=lambda file: file.suffix == ".json"):  # The card last.
            with atomic(file) as draft:
                shutil.copyfile(sources[file], draft)
        self._written = integrity.describe(list(sources), self._folder)
        self._record |= {"of": _identity(target), "files": self._written}
        write_record(self._file, self._record)

    def remove(self, but: Set[Path] = frozenset()) -> None:
        """Only the files that are as we wrote them."""
        if _is_link_of_ours(self.path):
            self.path.unlink()
        for file in {self._folder / name for name in self._written} - {*self._differing(), *but}:
            file.unlink()
        for place in filter(Path.is_dir, self._places):
            (place / ".snakemake_timestamp").unlink(missing_ok=True)
            _remove_if_empty(place)
        self._file.unlink(missing_ok=True)

    @property
    def _places(self) -> list[Path]:
        return [self.path, features_folder(self.path)]

    def _sources(self, target: Sources) -> dict[Path, Path]:
        if self.path.suffix:
            return {self.path: target[0]}
        files = [*(integrity.files_of(target[0]) if target[0].exists() else []), *target[1:]]
        return {self._places[one.name in FEATURE_FILES] / one.name: one for one in files}

    def _differing(self) -> list[Path]:
        before = dict(self._written)
        found = integrity.differing(self._written, self._folder)
        if self._written != before:
            state.refresh(self._file, self._record)
        return found


def in_the_way(manifest: Manifest, folder: Path) -> list[str]:
    return [
        fault for name, target in manifest.results.items() for fault in Copy(folder, name).in_the_way(target)
    ]


def update(manifest: Manifest, folder: Path) -> None:
    wanted = manifest.results
    present = {
        Path(name) for file in folder.glob(".copies/*.json") if (name := read_record(file).get("name"))
    }
    present |= {link.relative_to(folder) for link in folder.rglob("seed*/step*/*") if _is_link_of_ours(link)}
    for name in present - wanted.keys():
        Copy(folder, name).remove()
        (folder / name.parents[3] / "settings.yaml").unlink(missing_ok=True)
        for parent in takewhile(lambda parent: parent != folder, (folder / name).parents):
            _remove_if_empty(parent)
    for marker in folder.glob(".view-*"):
        marker.unlink()
    for name, target in wanted.items():
        Copy(folder, name).update(target)


def _identity(target: Sources) -> list[object]:
    return [[str(path), state.revision(Path(*path.parts[: len(STORE.parts) + 3]))] for path in target]


def _is_link_of_ours(path: Path) -> bool:
    """Format 1 published links."""
    return path.is_symlink() and STORE.name in path.readlink().parts


def _remove_if_empty(folder: Path) -> None:
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()


def _is_copy(original: Path, file: Path) -> bool:
    return file.is_file() and file.stat().st_size == original.stat().st_size and _starts_with(original, file)


def _starts_with(whole: Path, part: Path) -> bool:
    with whole.open("rb") as first, part.open("rb") as second:
        return all(first.read(len(chunk)) == chunk for chunk in iter(lambda: second.read(MIB), b""))
