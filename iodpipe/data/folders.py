"""The files of a user's folder, as people and their tools leave it."""

import os
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from iodpipe.messages.errors import UserError

_DROPPINGS = {"__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


@dataclass
class Tree:
    files: list[Path] = field(default_factory=list)
    """Sorted."""
    folders: list[Path] = field(default_factory=list)

    def with_suffix(self, suffix: str) -> list[Path]:
        return [file for file in self.files if file.name.lower().endswith(suffix)]


def walk(root: Path) -> Tree:
    """Links are followed, each folder once. What is hidden, or left by a system, isn't listed."""
    tree, seen, plain, linked = Tree(), set(), [root], list[Path]()
    while plain or linked:
        folder = (plain or linked).pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        tree.folders.append(folder)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if is_dropping(entry.name):
                continue
            if entry.is_dir():
                (linked if entry.is_symlink() else plain).append(folder / entry.name)
            elif entry.is_file() or os.path.splitext(entry.name)[1][1:2].isalpha():
                tree.files.append(folder / entry.name)
            elif entry.is_symlink():
                raise UserError(f"{entry.path} is a broken link. Mount what it leads to, or remove it.")
    tree.files.sort(key=lambda file: file.parts)
    return tree


def is_dropping(name: str) -> bool:
    return name.startswith(".") or name in _DROPPINGS


def composed(text: str) -> str:
    """macOS spells an accent as a letter and a mark, and nearly everyone else as one character."""
    return unicodedata.normalize("NFC", text)


def spellings(name: str) -> list[str]:
    if name.isascii():
        return [name]
    return list(dict.fromkeys([name, composed(name), unicodedata.normalize("NFD", name)]))


def within(folder: Path, name: str | Path) -> str:
    """The path, with the accents of `name` as the disk has them."""
    paths = [os.path.normpath(os.path.join(folder, one)) for one in spellings(str(name))]
    return next(filter(os.path.exists, paths), paths[0]) if len(paths) > 1 else paths[0]
