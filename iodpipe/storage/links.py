"""The readable names in an experiment's folder, which are relative links into the store."""

import os
from itertools import takewhile
from pathlib import Path

from iodpipe.storage.files import atomic
from iodpipe.storage.manifest import STORE, Manifest


def text(link: Path, target: Path) -> str:
    """It leads through the store's own name, which may itself be a link to a larger disk."""
    return os.path.relpath(STORE.parent.resolve() / target.relative_to(STORE.parent), link.parent.resolve())


def leads_to(link: Path, target: Path) -> bool:
    return link.is_symlink() and os.readlink(link) == text(link, target)


def in_the_way(manifest: Manifest, folder: Path) -> list[str]:
    """A message for each file of the user's that has a result's name."""
    return [
        f"{path} is in the way of a result, and isn't a link of ours. Move it."
        for path in (folder / name for name in manifest.links)
        if path.exists() and not _is_ours(path)
    ]


def update(manifest: Manifest, folder: Path) -> None:
    """A link that is right stays untouched, since a user's rule may be reading it."""
    wanted = {folder / name: target for name, target in manifest.links.items()}
    old = [link for link in folder.rglob("seed*/step*/*") if _is_ours(link) and link not in wanted]
    for file in [*old, *{link.parents[3] / "settings.yaml" for link in old}, *folder.glob(".view-*")]:
        file.unlink(missing_ok=True)
        for parent in takewhile(lambda parent: parent != folder, file.parents):
            if parent.is_dir() and not any(parent.iterdir()):
                parent.rmdir()
    for link, target in wanted.items():
        if not leads_to(link, target):
            with atomic(link) as draft:
                draft.symlink_to(text(link, target))


def _is_ours(path: Path) -> bool:
    return path.is_symlink() and STORE.name in path.readlink().parts
