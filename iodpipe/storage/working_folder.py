"""Telling apart the working folders that share a store, since a relative path means another file in each."""

import os

from iodpipe.storage.manifest import STORE


def here() -> str:
    """The way from the store to this working folder, which stays the same if they move together."""
    return os.path.relpath(os.getcwd(), STORE.resolve())


def is_in_use(folder: str) -> bool:
    """Whether such a way still leads to a folder that uses this store."""
    return (STORE.resolve() / folder / STORE).resolve() == STORE.resolve()


def shown(folder: str) -> str:
    return os.path.normpath(STORE.resolve() / folder)
