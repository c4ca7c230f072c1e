"""Finding and removing the artifacts that no experiment uses."""

import os
import shutil
from pathlib import Path

from iodpipe.messages.errors import UserError
from iodpipe.stages import STAGES
from iodpipe.storage.files import is_being_written, sole_writer
from iodpipe.storage.manifest import FEATURES, PLANNED, PUBLISHED, STORE, Manifest


def unused(results: Path, even_if_linked: bool = False) -> list[Path]:
    """An experiment uses what its last started and its last finished run need, and whatever it links to."""
    store = results / STORE.name
    if not store.is_dir():
        raise UserError(f"{results} has no {STORE.name}. Give the results folder itself.")
    if store.is_symlink() and not even_if_linked:
        raise UserError(
            f"{store} is a link, so other results folders may use it too, and can't be seen from here. "
            "If none does, add --linked-store."
        )
    used: set[tuple[str, ...]] = set()
    for experiment in (path for path in results.iterdir() if path.name != STORE.name):
        for folder, subfolders, files in os.walk(experiment):
            for path in (Path(folder, name) for name in subfolders + files):
                if path.name in (PLANNED, PUBLISHED):
                    used.update(_key(Path(artifact.path)) for artifact in Manifest.read(path).artifacts)
                elif path.is_symlink():
                    used.add(_key(path.readlink()))
    folders = (folder for stage in STAGES for folder in sorted((store / stage).glob("*")))
    features = [folder for folder in [store / FEATURES.name] if folder.exists()]  # A run fills it again.
    return features + [
        folder
        for folder in folders
        if folder.parts[-2:] not in used and not is_being_written(_output(folder))
    ]


def size(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


def remove(folder: Path) -> None:
    """The payload goes first, in one rename, so that a kill can't leave a part of it looking whole."""
    if folder.name == FEATURES.name:
        return shutil.rmtree(folder, ignore_errors=True)
    with sole_writer(out := _output(folder)):
        if out.exists():
            out.rename(folder / f".removed-{os.getpid()}")
    return shutil.rmtree(folder)


def _output(folder: Path) -> Path:
    return folder / STAGES[folder.parent.name].output


def _key(path: Path) -> tuple[str, ...]:
    """The stage and the digest."""
    parts = path.parts
    return parts[parts.index(STORE.name) + 1 :][:2] if STORE.name in parts else ()
