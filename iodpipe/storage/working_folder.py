"""Telling apart the working folders that share a store, since a relative path means another file in each."""

import os

from iodpipe.storage.manifest import STORE


def here() -> str:
    """The way from the store to this working folder, which stays the same if they move together."""
    return os.path.relpath(os.getcwd(), STORE.resolve())


def is_in_use(folder: str) -> bool:
    """Whether such a way still leads to a working folder of this store's, and not just to its new disk."""
    there = STORE.resolve() / folder
    signs = (
        (there / STORE).is_symlink() or (there / STORE.parent).is_symlink() or (there / ".snakemake").exists()
    )
    return signs and (there / STORE).resolve() == STORE.resolve()


def shown(folder: str) -> str:
    return os.path.normpath(STORE.resolve() / folder)
